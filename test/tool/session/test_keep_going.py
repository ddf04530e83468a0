"""What --keep-going gets past, beyond a misplaced argument of an ordinary op."""

from support import RUN, torchrun


def test_a_model_that_was_never_moved_is_one_finding(sh):
    source = """
    from torch import nn
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.norm = nn.Linear(2, 2), nn.BatchNorm1d(2)
            self.rest = nn.ModuleList(nn.Linear(2, 2) for _ in range(3))
            self.gain = nn.Parameter(torch.ones(2))
        def forward(self, x):
            x = self.norm(self.first(x))
            for layer in self.rest:
                x = layer(x) + x @ layer.weight.tanh()
            return x * self.gain.exp()
    model, critic, x = Net(), nn.Linear(2, 1), torch.ones(4, 2, device="cuda")
    critic(model(x)).sum().backward()
    """
    hints = [each["hint"] for each in sh(f"{RUN} --keep-going s.py", source).findings]
    assert hints == [
        f"its module is not on cuda:0; call {name}.to(device)" for name in ("model", "critic")
    ]


def test_a_silenced_line_hides_no_other_use_of_that_model(sh):
    source = """
    model, x = torch.nn.Linear(2, 2), torch.ones(2, device="cuda")
    model.weight + x  # devcheck: ignore
    model.bias * x
    """
    assert sh(f"{RUN} --keep-going s.py", source).lines == [4]


def test_lengths_on_the_gpu(sh):
    source = """
    from torch.nn.utils.rnn import pack_padded_sequence as pack
    x, lengths = torch.rand(3, 2, 1, device="cuda", requires_grad=True), torch.tensor([1, 3])
    packed = pack(x, lengths.cuda(), enforce_sorted=False)
    assert torch.equal(packed.data, pack(x, lengths, enforce_sorted=False).data)
    packed.data.sum().backward()
    print(x.grad.sum().item(), packed.batch_sizes.device)
    """
    done = sh(f"{RUN} --keep-going s.py", source)
    assert (done.returncode, done.stdout, done.lines) == (1, "4.0 cpu\n", [4])
    assert done.findings[0]["hint"] == "this must be a CPU tensor; call .cpu() on it"


def test_cpu_tensors_in_collectives(sh):
    source = """
    import torch.distributed as dist
    dist.init_process_group("nccl")
    torch.cuda.set_device(rank := dist.get_rank())
    total, parts, theirs = torch.tensor([rank + 1.0]), list(torch.zeros(2, 1)), torch.zeros(1)
    dist.all_reduce(total)
    dist.all_gather(parts, total.cuda() + rank)
    dist.send(total, 1) if rank == 0 else dist.irecv(theirs, 0).wait()
    dist.all_reduce(mixed := total.cuda() if rank else total.clone())
    dist.all_reduce(total, group=dist.new_group(backend="gloo"))
    assert [each.item() for each in (total, *parts, theirs, mixed)] == [6, 3, 4, 3 * rank, 6]
    print("finished")
    dist.destroy_process_group()
    """
    done = sh(f"{RUN} --keep-going {' '.join(map(str, torchrun(2)))} s.py", source)
    assert done.stdout.count("finished") == 2, done.stderr
    assert (done.returncode, set(done.kinds)) == (1, {"device-mismatch"})
    assert set(done.lines) == {6, 7, 8, 9}


STILL_STOPS = [
    "gpu.numpy()",
    "gpu.pin_memory()",
    "gpu.tensor_split(gpu[0].long())",
    "F.scaled_dot_product_attention(gpu[None], cpu[None], cpu[None])",
    "torch.stft(gpu[0], 2, window=cpu[0], return_complex=True)",
    "torch.istft(gpu.cfloat(), 2, 1, window=cpu[0])",
    "torch.meshgrid(gpu[0], cpu[0], indexing='ij')",
    "torch.take_along_dim(gpu, cpu.long(), 0)",
    "gpu.clone().set_(cpu)",
    "torch.linalg.pinv(gpu, out=cpu)",
    "setattr(gpu.clone().requires_grad_(), 'grad', cpu)",
]


def test_what_the_manual_says_still_stops_it(sh):
    source = f"""
    import torch.nn.functional as F
    gpu, cpu = torch.ones(2, 2, device="cuda"), torch.ones(2, 2)
    for call in {STILL_STOPS}:
        try:
            eval(call)
        except (RuntimeError, TypeError) as error:
            if any(word in str(error).lower() for word in ("cpu", "device")):
                print(call)
    """
    assert sh(f"{RUN} --keep-going s.py", source).stdout.splitlines() == STILL_STOPS
