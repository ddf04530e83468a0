"""Faulty programs after public bug reports, each with its corrected twin."""

import re
import traceback

import pytest
from support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore")
NEED_TWO_GPUS = ("bare_cuda_on_second_gpu", "data_parallel_wrong_primary")
each_program = pytest.mark.parametrize(
    "program",
    [
        pytest.param(
            path, id=path.stem, marks=pytest.mark.cuda(devices=1 + (path.stem in NEED_TWO_GPUS))
        )
        for path in sorted((ROOT / "test/programs/bugs").glob("*.py"))
    ],
)

# A fragment of the hint that each must get.
HINTS = {
    "adagrad_built_before_move": "optimizer's state was made before",
    "attribute_not_a_buffer": 'register_buffer("spans"',
    "bare_cuda_on_second_gpu": "a bare .cuda()",
    "bce_under_cuda_autocast": "binary_cross_entropy_with_logits",
    "cpu_ids_into_embedding": "torch.tensor() has no device=",
    "empty_case_spreads_cpu": "torch.zeros() has no device=",
    "from_numpy_ignores_default_device": "whatever the default device",
    "layers_in_python_list": "nn.ModuleList",
    "metric_state_on_cpu": "its module is not on cuda:0",
    "one_element_cutoff": "Only a 0-dim",
    "stale_buffer_alias": "from before the move",
    "to_result_dropped": "write weights = weights.to(predicted.device)",
}


def marked(program, mark):
    lines = program.read_text().splitlines()
    return next((number for number, line in enumerate(lines, 1) if f"# {mark}" in line), None)


@each_program
def test_the_twin_is_clean(program, execute, capsys):
    execute(program, "fixed")
    assert capsys.readouterr() == ("ok\n", "")


@each_program
def test_the_bug_raises_on_its_line(program, execute):
    expected = re.search(r"^raises: (\w+)", program.read_text(), re.M)[1]
    with pytest.raises(Exception) as caught:
        execute(program)
    assert expected in [kind.__name__ for kind in caught.type.__mro__]
    frames = [f for f in traceback.extract_tb(caught.tb) if f.filename == str(program)]
    assert frames[-1].lineno == marked(program, "FAILS")


@pytest.mark.simulated
@each_program
def test_the_bug_is_explained(program, execute):
    from _devcheck.simulator.errors.recognition import findings_in

    with pytest.raises(Exception) as caught:
        execute(program)
    finding = next((finding for _, _, finding in findings_in(caught.value)), None)
    if program.stem == "device_compared_without_index":
        assert finding is None  # the program's own assertion is the whole story
        return
    # A worker's error is located in the worker, and names where it arrived.
    arrivals = [each.place for each in finding.related if "reached" in each.role]
    assert [finding.location, *arrivals][-1].line == marked(program, "FAILS")
    if born := marked(program, "BORN"):
        assert born in [
            place.line for place in (finding.culprit.born, finding.culprit.root) if place
        ]
    assert HINTS.get(program.stem, "") in (finding.hint or "")
