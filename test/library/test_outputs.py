import asyncio
import collections
import dataclasses
import functools
import inspect
import pickle
import types
import warnings

import pytest
import torch

from torch_devcheck import check_out, checked_outputs, expect_device, expect_same_device

Packed = collections.namedtuple("Packed", "data lengths")


@dataclasses.dataclass
class Box:
    content: object


def test_check_out(other_device):
    here, there, scalar = torch.ones(2), torch.ones(2, device=other_device), torch.ones(())
    check_out(None, here)
    check_out((there, there), there, scalar, 2.0)
    with pytest.raises(RuntimeError, match=rf"`out\[1\]` on {other_device}, .* it is on cpu"):
        check_out((there, here), there)
    with pytest.raises(RuntimeError, match=r"the device of `inputs\[1\]\[0\]`"):
        check_out(there, there, [here])
    with pytest.raises(RuntimeError, match="expected `out` on cpu"):
        check_out(there, scalar)


def test_out_is_checked_before_the_call(other_device):
    calls = []

    @checked_outputs
    def double(x, out=None):
        calls.append(x)
        return torch.mul(x, 2, out=out)

    x = torch.ones(2, device=other_device)
    for call in (lambda: double(x, out=torch.ones(2)), lambda: double(x, torch.ones(2))):
        with pytest.raises(
            RuntimeError, match=f"double: expected `out` on {other_device}, the dev"
        ):
            call()
    assert calls == []
    assert double(x, out=x) is x and double.__name__ == "double"


def test_nested_results_are_named(other_device):
    @checked_outputs
    def forward(x):
        result = {"boxes": [x, Box(Packed(x, torch.ones(1)))]}
        result["itself"] = result
        return result

    forward(torch.ones(1))
    with pytest.raises(RuntimeError, match=r"`result\['boxes'\]\[1\]\.content\.lengths` on"):
        forward(torch.ones(1, device=other_device))


@pytest.mark.parametrize("host", [1, -1, "lengths", ["lengths"], [("lengths", 0)]])
def test_host_outputs_must_be_on_the_cpu(host, other_device):
    @checked_outputs(host=host)
    def pack(x, lengths):
        return Packed(x, [lengths])

    x = torch.ones(1, device=other_device)
    pack(x, torch.ones(1))
    with pytest.raises(RuntimeError, match="on cpu, as it is declared host-side"):
        pack(x, x)


def test_functions_without_tensor_inputs(other_device):
    forgetful = checked_outputs(lambda size, device=None: torch.ones(size, device="cpu"))
    forgetful(2)
    with pytest.raises(RuntimeError, match="the `device` argument"):
        forgetful(2, other_device)
    with other_device, pytest.raises(RuntimeError, match="the default device"):
        forgetful(2)
    assert checked_outputs(forgetful.__wrapped__, host=True)(2, other_device).is_cpu


def test_it_compiles(device, fresh_compiler):
    @checked_outputs(host=1)
    def forward(x):
        return x + 1, torch.zeros(1)

    compiled = torch.compile(forward, fullgraph=True, backend="eager")
    assert compiled(torch.ones(1, device=device))[0].item() == 2


def test_a_modules_checks_compile(device, fresh_compiler):
    class Net(torch.nn.Linear):
        @checked_outputs
        def sample(self, count):
            expect_same_device([self.weight, self.bias])
            check_out({"w": [self.weight]}, self.bias)
            return {"rows": [self.weight.expand(count, 1)]}

    compiled = torch.compile(Net(1, 1, device=device).sample, fullgraph=True, backend="eager")
    assert compiled(2)["rows"][0].shape == (2, 1)


def test_the_default_of_a_device_parameter():
    assert checked_outputs(lambda n, device="meta": torch.ones(n, device=device))(2).is_meta
    assert checked_outputs(lambda n, device="auto": torch.ones(n))(2).is_cpu
    forgetful = checked_outputs(lambda n, *, device="meta": torch.ones(n))
    assert forgetful(2, device=None).is_cpu
    with pytest.raises(RuntimeError, match="on meta, the default of `device`"):
        forgetful(2)


def test_generators_are_checked_and_still_take_values_and_errors():
    @checked_outputs
    def produce(x):
        try:
            given = yield x
        except KeyError:
            given = x
        return (yield given)

    x = torch.ones(1, device="meta")
    wrong, thrown, returning = produce(x), produce(x), produce(x)
    assert next(wrong) is next(thrown) is next(returning) is thrown.throw(KeyError())
    with pytest.raises(RuntimeError, match="expected `item` on meta"):
        wrong.send(torch.ones(1))
    returning.send(x)
    with pytest.raises(RuntimeError, match="expected `result` on meta"):
        returning.send(torch.ones(1))


def test_no_grad_still_knows_a_generator():
    @torch.no_grad()
    @checked_outputs
    def produce(x):
        yield x * 2

    assert not next(produce(torch.ones(1, requires_grad=True))).requires_grad
    with pytest.raises(RuntimeError, match="expected `item` on meta"):
        next(checked_outputs(lambda x: (torch.ones(1) for _ in x))(torch.ones(1, device="meta")))


def test_coroutines_are_checked():
    @checked_outputs
    async def fetch(x):
        return torch.ones(1)

    @checked_outputs
    async def stream(x):
        yield torch.ones(1)

    async def drain(x):
        return [item async for item in stream(x)]

    assert inspect.iscoroutinefunction(fetch) and inspect.isasyncgenfunction(stream)
    for function in (fetch, drain):
        assert asyncio.run(function(torch.ones(1))) is not None
        with pytest.raises(RuntimeError, match="on meta, the device of `x`"):
            asyncio.run(function(torch.ones(1, device="meta")))


def test_a_packed_sequence_keeps_its_batch_sizes_on_the_host(other_device):
    packed = checked_outputs(torch.nn.utils.rnn.pack_sequence)([torch.ones(2, device=other_device)])
    check_out(packed, packed)
    with pytest.raises(RuntimeError, match=r"`result\.data` on"):
        checked_outputs(lambda x: packed._replace(data=torch.ones(2)))(packed)


def test_each_container_of_a_cyclic_input_is_opened_once():
    class Node(dict):
        def items(self):
            opened.append(self)
            return super().items()

    opened, nodes = [], [Node(x=torch.ones(1)) for _ in range(30)]
    for node in nodes:
        node["others"] = list(nodes)
    chain = functools.reduce(lambda rest, _: [rest, torch.ones(1)], range(5000), nodes[0])
    checked_outputs(lambda graph: None)(chain)
    assert len(opened) == 30


def test_a_modules_method_without_tensor_inputs(other_device):
    class Net(torch.nn.Linear):
        def sample(self, where):
            return torch.ones(1, device=where)

    net = Net(1, 1, device=other_device)
    for sample in (
        functools.partial(checked_outputs(Net.sample), net),
        checked_outputs(net.sample),
    ):
        with warnings.catch_warnings(action="error"):
            sample(other_device)
        with pytest.warns(UserWarning, match="its module's device, but it is on cpu") as caught:
            sample("cpu")
        assert caught[0].filename == __file__


def test_a_lazy_parameter_as_input():
    weight = torch.nn.LazyLinear(2).weight
    with pytest.raises(RuntimeError, match="expected `out` on cpu"):
        check_out(torch.ones(1, device="meta"), weight)


@checked_outputs
class Forgetful(torch.nn.Module):
    def forward(self, x):
        return torch.ones(1)


def test_a_class_stays_one_and_has_its_forward_checked(other_device, fresh_compiler):
    class Child(Forgetful):
        pass

    for model in (Forgetful(), Child(), pickle.loads(pickle.dumps(Forgetful()))):
        assert isinstance(model, Forgetful) and model(torch.ones(1)).is_cpu
        with pytest.raises(RuntimeError, match=r"Forgetful\.forward: expected `result` on"):
            model(torch.ones(1, device=other_device))
    x = torch.ones(1)
    assert torch.compile(Child(), fullgraph=True, backend="eager")(x).item() == 1
    for strict in (False, True):
        assert torch.export.export(Child(), (x,), strict=strict).module()(x).item() == 1


def test_an_inherited_forward_is_checked_in_the_subclass_only():
    @checked_outputs(host=True)
    class OnHost(torch.nn.Identity):
        pass

    x = torch.ones(1, device="meta")
    assert torch.nn.Identity()(x) is x
    with pytest.raises(RuntimeError, match=r"OnHost\.forward: expected `result` on cpu"):
        OnHost()(x)


def test_an_autograd_functions_forward_stays_static():
    @checked_outputs
    class Ones(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return torch.ones(1)

    assert Ones.apply(torch.zeros(1)).item() == 1
    with pytest.raises(RuntimeError, match="on meta, the device of `x`"):
        Ones.apply(torch.ones(1, device="meta"))


@pytest.mark.parametrize("base", [object, torch.nn.Module, torch.autograd.Function])
def test_a_class_without_a_forward_is_left_alone(base):
    bare = type("Bare", (base,), {})
    with pytest.warns(UserWarning, match="the class Bare has no `forward`"):
        assert checked_outputs(bare) is bare


def test_a_containers_class_is_checked_as_a_factory():
    make = checked_outputs(collections.namedtuple("Two", "first second"), host="second")
    here, there = torch.ones(1), torch.ones(1, device="meta")
    assert make(there, here).first is there
    with pytest.raises(RuntimeError, match=r"Two: expected `result\.second` on cpu"):
        make(there, there)


def test_many_checked_functions_each_compile(fresh_compiler):
    for number in range(torch._dynamo.config.recompile_limit + 1):
        add = checked_outputs(eval(f"lambda x: x + {number}"))
        assert torch.compile(add, fullgraph=True, backend="eager")(torch.zeros(())) == number


class Batch:
    def __init__(self, x):
        self.frames = collections.deque([x])


class Slotted:
    __slots__ = ("batch", "unset")

    def __init__(self, x):
        self.batch = Batch(x)


@pytest.mark.parametrize("holder", [Batch, Slotted, lambda x: types.SimpleNamespace(x={x})])
def test_the_guards_look_inside_a_batch_class(holder):
    here, there = torch.ones(2), torch.ones(2, device="meta")
    checked_outputs(lambda batch: holder(there))(holder(there))
    expect_device(holder(there), "meta")
    for call in [
        lambda: checked_outputs(lambda batch: here)(holder(there)),
        lambda: checked_outputs(lambda x: holder(here))(there),
        lambda: check_out(holder(here), there),
        lambda: expect_device({"batch": holder(here)}, "meta"),
    ]:
        with pytest.raises(RuntimeError, match="but it is on cpu"):
            call()


def test_what_a_methods_object_holds_is_no_input():
    class Loader(Batch):
        @checked_outputs
        def lengths(self, x):
            return x

    assert Loader(torch.ones(2, device="meta")).lengths(torch.ones(2)).is_cpu


def test_a_batch_class_is_checked_in_compiled_code(fresh_compiler):
    checked = checked_outputs(lambda batch: Batch(batch.frames[0] + 1))
    compiled = torch.compile(lambda x: checked(Batch(x)).frames[0], backend="eager", fullgraph=True)
    assert compiled(torch.ones(1)).item() == 2
