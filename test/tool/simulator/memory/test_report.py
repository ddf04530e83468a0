"""--memory-report, --memory-html, --steps and --gpu NAME:SIZE."""

import dataclasses
import html.parser
import json

import pytest
from support import DEVCHECK, ROOT, devcheck_run, run, run_source, succeeded

from _devcheck.findings import json_format, memory_html, text
from _devcheck.findings.record import Place, Report
from _devcheck.session import settings

MIB, GIB = 2**20, 2**30


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_the_manuals_example(tmp_path):
    options = ["--shapes-only", "--steps", 2, "--memory-html", tmp_path / "page"]
    done = devcheck_run(*options, "examples/large_model.py", cwd=ROOT)
    assert succeeded(done) == "step 0: loss 1.00\n"
    (peak,) = done.report["memory"]
    parts = peak["categories"]
    assert sum(parts.values()) == peak["allocated"] <= peak["reserved"]
    assert parts["parameters"] == pytest.approx(2 * 6_706_330_880, rel=1e-4)
    assert parts["optimizer state"] == pytest.approx(2 * parts["parameters"], rel=1e-4)
    assert 15 * GIB < parts["activations"] < 18 * GIB
    assert peak["sources"]["{file}:{line}".format(**peak["location"])] == "loss.backward()"
    assert (
        "stopped the run, at examples/large_model.py:21: optimizer.step()"
        in Page((tmp_path / "page").read_text()).text
    )
    assert (peak["gpus"]["A100"], peak["gpus"]["L40S"]) == ("fits", "too small")
    samples = [list(map(int, each.split())) for each in peak["timeline"]]
    assert max(sum(each[2:]) for each in samples) == peak["allocated"] and len(samples) <= 600
    assert max(each[3] for each in samples) == pytest.approx(parts["parameters"], rel=0.02)

    page = (tmp_path / "page").read_text()
    assert "logits = model(ids)" in Page(page).text
    (tmp_path / "r.json").write_text(json.dumps(done.report))
    again = run(DEVCHECK, "report", "--memory-html", "page", "r.json", cwd=tmp_path)
    assert succeeded(again).strip() in done.stderr and (tmp_path / "page").read_text() == page


def test_a_run_that_ran_out_claims_no_fit(tmp_path):
    source = """
        import torch
        print(torch.cuda.get_device_name(), torch.cuda.mem_get_info()[1])
        kept = [torch.empty(39 * 2**28, device=device) for device in (1, 0)]
        torch.empty(2**26, device=0)
    """
    done = run_source(tmp_path, source, "--gpu", "a100:40g", "--shapes-only", "--memory-report")
    assert done.stdout.startswith("NVIDIA A100-SXM4-40GB") and done.stdout.endswith(
        f" {40_575 * MIB}\n"
    )
    assert [(each["kind"], each["location"]["line"]) for each in done.findings] == [
        ("out-of-memory", 4)
    ]
    assert [set(each["gpus"].values()) for each in done.report["memory"]] == [{"too small"}] * 2
    assert "so it may need more" in done.stderr and "fits:" not in done.stderr


SAMPLE = ROOT / "test" / "data" / "memory_report.json"


def test_a_stored_report_comes_back_whole():
    assert json.loads(json_format.dumps(json_format.read(SAMPLE))) == json.loads(SAMPLE.read_text())


def test_users_text_stays_text():
    hostile = '</code><script>alert("&")</script>\x1b[31m'
    (peak,) = json_format.read(SAMPLE).memory
    place = Place(hostile, 1, hostile)
    shares = tuple(each._replace(place=place, category=hostile) for each in peak.shares)
    peak = dataclasses.replace(
        peak,
        device=hostile,
        gpu=hostile,
        location=place,
        shares=shares,
        verdicts=((hostile, "fits"),),
    )
    report = Report(program=hostile, notices=(hostile,), memory=(peak,))
    page = Page(memory_html.dumps(report))
    assert hostile.replace("\x1b", r"\x1b") in page.text
    assert not {"script", "link", "img"} & page.tags and not {"src", "href"} & page.attributes
    assert "\x1b" not in text.render_report(report)


@pytest.mark.parametrize(
    ("change", "words"),
    [({"timeline": ["1 2"]}, "7 whole numbers"), ({"categories": {}}, "`parameters` should be")],
)
def test_a_damaged_entry_is_named(change, words):
    data = json.loads(SAMPLE.read_text())
    data["memory"][0].update(change)
    with pytest.raises(json_format.UnreadableReport, match=words):
        json_format.report_from_json(data)


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("gpu", "A100:40", "give a unit"),
        ("gpu", "A100:", "expected a size"),
        ("gpu", "A100:9T", "the largest size is 2T"),
        ("gpu", "A1:40G", "unknown GPU 'A1'"),
        ("steps", "0", "from 1 up"),
        ("steps", True, "from 1 up"),
    ],
)
def test_bad_settings(name, value, words):
    with pytest.raises(ValueError, match=words):
        settings.load_without_pyproject({name: value})
