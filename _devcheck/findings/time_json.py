"""A step's time in the JSON report."""

import functools
from typing import Any

from .json_fields import field, list_field, place_field, place_to_json
from .time import PARTS, LineTime, ModuleTime, StepTime


def step_to_json(time: StepTime) -> dict[str, Any]:
    return {
        "device": time.device,
        "rank": time.rank,
        "gpu": time.gpu,
        "step": time.step,
        "seconds": time.seconds,
        "parts": dict(zip(PARTS, time.parts, strict=True)),
        "flops": time.flops,
        "share_of_peak": time.share_of_peak,
        "lines": [
            {"location": place_to_json(place), "seconds": seconds, "calls": calls}
            for place, seconds, calls in time.lines
        ],
        "modules": [each._asdict() for each in time.modules],
        "gpus": dict(time.others),
        "sources": {
            str(it.place): it.place.source for it in time.lines if it.place and it.place.source
        },
    }


def step_from_json(data: Any) -> StepTime:
    place = functools.partial(place_field, field(data, "sources", dict, {}))
    parts, others = field(data, "parts", dict), field(data, "gpus", dict)
    return StepTime(
        device=field(data, "device", str),
        rank=field(data, "rank", int, None),
        gpu=field(data, "gpu", str),
        step=field(data, "step", int, None),
        parts=tuple(field(parts, name, float) for name in PARTS),
        flops=field(data, "flops", int),
        share_of_peak=field(data, "share_of_peak", float),
        lines=tuple(
            LineTime(place(it, "location"), field(it, "seconds", float), field(it, "calls", int))
            for it in list_field(data, "lines", dict)
        ),
        modules=tuple(
            ModuleTime(
                field(it, "name", str), field(it, "copies", int), field(it, "seconds", float)
            )
            for it in list_field(data, "modules", dict)
        ),
        others=tuple((name, field(others, name, float)) for name in others),
    )
