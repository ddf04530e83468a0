"""Every kind of finding, declared once."""

import dataclasses

SEVERITIES = ("error", "warning", "note")


@dataclasses.dataclass(frozen=True)
class Kind:
    severity: str  # the usual one
    description: str
    # Whether one line is one finding, although its message differs from rank to rank.
    is_one_per_line: bool = False
    # Whether --keep-going can carry on after it.
    is_repairable: bool = False


KINDS = {
    "device-mismatch": Kind(
        "error", "A tensor is not on the device that the call needs.", is_repairable=True
    ),
    "wrong-generator": Kind(
        "error", "A generator is of another device type than the tensor.", is_repairable=True
    ),
    "no-cuda-kernel": Kind("error", "The op has no CUDA kernel."),
    "unsupported-dtype": Kind("error", "The op's CUDA kernel lacks this dtype or mix of dtypes."),
    "unsupported-call": Kind("error", "CUDA does not take these sizes, strides or options."),
    "unsupported-gpu": Kind("error", "The call needs another GPU than the chosen one."),
    "nondeterministic": Kind("error", "Deterministic mode forbids the op's CUDA kernel."),
    "invalid-device": Kind("error", "The device does not exist.", is_one_per_line=True),
    "moved-leaf": Kind("error", "An optimizer was given the moved copy of a trainable tensor."),
    "cuda-after-fork": Kind("error", "A forked process used CUDA after its parent had."),
    "host-access": Kind("error", "Host code read or wrote device memory."),
    "out-of-bounds": Kind(
        "error",
        "A kernel reached outside the memory that its pointer belongs to.",
        is_one_per_line=True,
        is_repairable=True,
    ),
    "device-assert": Kind("error", "An assertion in a kernel failed.", is_one_per_line=True),
    "compile-error": Kind("error", "Triton's compiler refuses the kernel."),
    "graph-break": Kind("error", "Code that must be one graph cannot be traced as one."),
    "recompile-limit": Kind(
        "error", "A compiled function was recompiled too often.", is_one_per_line=True
    ),
    "fake-mismatch": Kind("error", "A custom op's result is not what its fake kernel promised."),
    "overwritten-output": Kind(
        "error", "A reduce-overhead output was used after a later call.", is_one_per_line=True
    ),
    "duplicate-device": Kind(
        "error", "Two ranks of an NCCL group use one GPU.", is_one_per_line=True
    ),
    "collective-mismatch": Kind(
        "error", "Ranks disagree on a call's op, size, dtype or root.", is_one_per_line=True
    ),
    "deadlock": Kind(
        "error", "A rank waits for one that has exited, or that waits for it.", is_one_per_line=True
    ),
    "stream-race": Kind(
        "error", "Two streams use the same bytes in no fixed order.", is_one_per_line=True
    ),
    "transfer-race": Kind(
        "error", "The host uses pinned memory while a transfer of it runs.", is_one_per_line=True
    ),
    "reused-memory": Kind(
        "error", "Memory is reused while another stream still needs it.", is_one_per_line=True
    ),
    "unfinished-event": Kind("error", "An event was timed before anything waited for it."),
    "capture-error": Kind("error", "A CUDA graph's capture forbids the call."),
    "freed-graph-input": Kind(
        "error", "A graph was replayed after a tensor of it was freed.", is_one_per_line=True
    ),
    "out-of-memory": Kind("error", "The GPU has no room for an allocation.", is_one_per_line=True),
    "not-simulated": Kind("error", "The program needs something that the simulator lacks."),
    "unchecked": Kind("warning", "The run, or a part of it, was not checked."),
    "stray-device": Kind("warning", "A rank put data on another rank's GPU.", is_one_per_line=True),
    "default-cpu": Kind("warning", "A device-generic test made a tensor on the default CPU."),
    "state-leak": Kind(
        "warning", "A test left the current device or stream, default device or sync mode changed."
    ),
    "host-sync": Kind("note", "The host waits for the GPU."),
    "made-up-value": Kind("note", "The program read a value that --shapes-only never computed."),
    "not-saved": Kind("note", "A checkpoint was not written, or an older one was kept."),
    "unverified": Kind("note", "A custom op ran, but whether it would on CUDA is unknown."),
}
