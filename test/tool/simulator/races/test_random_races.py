"""Seeded programs of streams, events, copies and frees, against a brute-force check."""

import collections
import itertools
import random
import runpy
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.simulated
Model = runpy.run_path(str(Path(__file__).with_name("happens_before.py")))["Model"]
SHAPE = 4, 6
NUMBERS = torch.arange(24, device="cpu").view(SHAPE)


def elements(part):
    return set(NUMBERS[part].flatten().tolist())


class Program:
    """Each action runs in the simulator and in the model, and returns the kinds that it expects."""

    def __init__(self, seed):
        self.random, self.model = random.Random(seed), Model()
        self.streams = [torch.cuda.default_stream(0), torch.cuda.default_stream(1)]
        self.streams += [torch.cuda.Stream(device) for device in (0, 0, 1)]
        self.names = itertools.count()
        self.tensors, self.owners, self.recorded = {}, {}, collections.defaultdict(list)
        self.pinned = torch.zeros(SHAPE, pin_memory=True)
        self.events = []

    def stream(self, device=None):
        return self.random.choice([each for each in self.streams if device in (None, each.device)])

    def pick(self):
        name = self.random.choice(list(self.tensors))
        return name, self.stream(self.tensors[name].device)

    def parts(self):
        """Two of one shape."""

        def pair(size):
            count = self.random.randint(1, size // 2)
            steps = [self.random.randint(1, 2) for _ in "ab"]
            starts = [self.random.randint(0, size - (count - 1) * step - 1) for step in steps]
            return [
                slice(a, a + (count - 1) * s + 1, s) for a, s in zip(starts, steps, strict=True)
            ]

        return zip(*map(pair, SHAPE), strict=True)

    def touch(self, node, *accesses):
        found = [self.model.races(node, name, elements(part), w) for name, part, w in accesses]
        return {"stream-race"} if any(found) else set()

    def allocate(self):
        name, stream = next(self.names), self.stream()
        with torch.cuda.stream(stream):
            self.tensors[name], self.owners[name] = torch.zeros(SHAPE, device="cuda"), stream
        self.touch(node := self.model.launch(stream), (name, ..., True))
        return {"reused-memory"} if self.model.reuses_too_early(node, stream) else set()

    def free(self):
        name, _ = self.pick()
        if self.random.random() < 0.5:
            self.tensors[name].untyped_storage().resize_(0)
        del self.tensors[name]
        self.model.free(name, self.owners[name], self.recorded[name])

    def record_stream(self):
        name, stream = self.pick()
        self.tensors[name].record_stream(stream)
        self.recorded[name].append(stream)

    def fill(self):
        (name, stream), (part, _) = self.pick(), self.parts()
        with torch.cuda.stream(stream):
            self.tensors[name][part].t().fill_(1)
        return self.touch(self.model.launch(stream), (name, part, True))

    def copy(self):
        (target, stream), (source, other), (to, of) = self.pick(), self.pick(), self.parts()
        if target == source:
            return None
        other = stream if other.device == stream.device else other
        with torch.cuda.stream(stream), torch.cuda.stream(other):
            self.tensors[target][to].copy_(self.tensors[source][of])
        node = self.model.launch(other, self.model.tails[stream])
        self.model.launch(stream, node)
        return self.touch(node, (source, of, False), (target, to, True))

    def item(self):
        (name, stream), place = self.pick(), tuple(map(self.random.randrange, SHAPE))
        with torch.cuda.stream(stream):
            self.tensors[name][place].item()
        found = self.touch(node := self.model.launch(stream), (name, place, False))
        self.model.host_waits(node)
        return found

    def transfer(self):
        (name, stream), row = self.pick(), self.random.randrange(SHAPE[0])
        is_download, is_blocking = self.random.random() < 0.5, self.random.random() < 0.2
        sides = self.pinned[row], self.tensors[name][row]
        with torch.cuda.stream(stream):
            sides[not is_download].copy_(sides[is_download], non_blocking=not is_blocking)
        node = self.model.launch(stream)
        found = self.touch(node, ("pinned", row, is_download), (name, row, not is_download))
        if is_blocking:
            self.model.host_waits(node)
        return found

    def host_access(self):
        place, is_write = tuple(map(self.random.randrange, SHAPE)), self.random.random() < 0.5
        self.pinned.__setitem__(place, 2) if is_write else self.pinned[place].item()
        self.model.host_waits()
        return (
            {"transfer-race"} if self.touch(self.model.host, ("pinned", place, is_write)) else None
        )

    def record(self):
        stream = self.stream()
        self.events.append((stream.record_event(), self.model.launch(stream)))

    def wait_event(self):
        if self.events:
            (event, node), stream = self.random.choice(self.events), self.stream()
            stream.wait_event(event)
            self.model.launch(stream, node)

    def wait_stream(self):
        stream, other = self.stream(), self.stream()
        stream.wait_stream(other)
        self.model.launch(stream, self.model.tails[other])

    def host_wait(self):
        streams = [(stream, self.model.tails[stream]) for stream in self.streams]
        waited, node = self.random.choice(streams + self.events)
        self.random.choice([waited.synchronize, waited.query])()
        self.model.host_waits(node)

    def synchronize(self, device=None):
        device = self.random.randrange(2) if device is None else device
        torch.cuda.synchronize(device)
        on_it = [stream for stream in self.streams if stream.device_index == device]
        self.model.host_waits(*(self.model.tails[stream] for stream in on_it))

    def next_action(self):
        if len(self.tensors) < 2:
            return self.allocate
        weights = {
            **dict.fromkeys([self.fill, self.copy, self.transfer, self.host_access], 5),
            **dict.fromkeys([self.allocate, self.free, self.wait_stream, self.record], 4),
            **dict.fromkeys([self.wait_event, self.record_stream], 3),
            **dict.fromkeys([self.item, self.host_wait, self.synchronize], 1),
        }
        return self.random.choices(list(weights), list(weights.values()))[0]


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_the_detector_agrees_with_brute_force(first, survived):
    seen = collections.Counter()
    for seed in range(first, first + 100):
        program = Program(seed)
        for number in range(40):
            action = program.next_action()
            expected = action() or set()
            assert {each.kind for each in survived()} == expected, (seed, number, action.__name__)
            seen.update(expected or ["silent"])
            # The detector tells of a transfer or a freed block once, and the model every time.
            if expected - {"stream-race"} or number == 39:
                program.synchronize(0)
                program.synchronize(1)
    assert min(seen[kind] for kind in ("stream-race", "transfer-race", "reused-memory")) > 20
    assert seen["silent"] > 2000
