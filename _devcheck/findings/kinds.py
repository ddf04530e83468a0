"""Every kind of finding, declared once. examples/ has a faulty program for each, with its fix."""

import dataclasses

SEVERITIES = ("error", "warning", "note")


@dataclasses.dataclass(frozen=True)
class Kind:
    severity: str  # the usual one
    description: str
    fix: str
    # Whether one line is one finding, although its message differs from rank to rank.
    is_one_per_line: bool = False
    # Whether --keep-going can carry on after it.
    is_repairable: bool = False
    # Whether it counts even if it is caught, since a GPU takes no more work after it.
    counts_if_caught: bool = False


KINDS = {
    "device-mismatch": Kind(
        "error",
        "A tensor is not on the device that the call needs.",
        "Move the tensor that the report names.",
        is_repairable=True,
    ),
    "wrong-generator": Kind(
        "error",
        "A generator is of another device type than the tensor.",
        'Make it with `torch.Generator("cuda")`, or draw on the CPU and move the result.',
        is_repairable=True,
    ),
    "no-cuda-kernel": Kind(
        "error", "The op exists only on the CPU.", "Call `.cpu()` on its inputs."
    ),
    "unsupported-dtype": Kind(
        "error",
        "The op's CUDA kernel lacks this dtype or mix of dtypes.",
        "Convert the tensors, most often to float32.",
    ),
    "unsupported-call": Kind(
        "error",
        "CUDA does not take these sizes, strides or options.",
        "Change the argument that the report names.",
    ),
    "unsupported-gpu": Kind(
        "error",
        "The call needs a newer GPU, or more shared memory, than the chosen one has.",
        "Check `torch.cuda.get_device_capability()` and fall back, or pass another `--gpu`.",
    ),
    "nondeterministic": Kind(
        "error",
        "Deterministic mode forbids the op's CUDA kernel.",
        "Use another op, or pass `warn_only=True`.",
    ),
    "invalid-device": Kind(
        "error",
        "The device does not exist.",
        "Stay below `torch.cuda.device_count()`, or simulate more with `--devices`.",
        is_one_per_line=True,
    ),
    "moved-leaf": Kind(
        "error",
        "An optimizer was given the moved copy of a trainable tensor.",
        "Create the tensor with `device=`.",
    ),
    "cuda-after-fork": Kind(
        "error",
        "A forked process used CUDA after its parent had.",
        "Start it with `spawn`, or keep it on the CPU.",
    ),
    "host-access": Kind(
        "error",
        "Host code read or wrote device memory, which ends the process.",
        "Check each tensor's device before using its `data_ptr()`.",
    ),
    "out-of-bounds": Kind(
        "error",
        "A Triton kernel reached outside its tensor's memory, or flash-attn past its KV cache.",
        "Mask the lanes that lie outside, and compute large offsets in int64.",
        is_one_per_line=True,
        is_repairable=True,
    ),
    "device-assert": Kind(
        "error",
        "A kernel's assertion failed, as for an index or label out of range. A GPU takes no more "
        "work after that, so it counts even if it is caught.",
        "Correct the values, or check them before the call.",
        is_one_per_line=True,
        counts_if_caught=True,
    ),
    "compile-error": Kind(
        "error", "Triton's compiler refuses the kernel.", "Follow the compiler's message."
    ),
    "graph-break": Kind(
        "error",
        "Code that must be one graph cannot be traced as one.",
        "Rewrite the line with tensor ops, or drop `fullgraph=True`.",
    ),
    "recompile-limit": Kind(
        "error",
        "A compiled function was recompiled too often.",
        "Mark the sizes that change as dynamic.",
        is_one_per_line=True,
    ),
    "fake-mismatch": Kind(
        "error",
        "A custom op's result is not what its fake kernel promised.",
        "Give both kernels the same sizes and strides.",
    ),
    "overwritten-output": Kind(
        "error",
        "An output of a `reduce-overhead` function was used after a later call.",
        "Clone it before the next call.",
        is_one_per_line=True,
    ),
    "duplicate-device": Kind(
        "error",
        "Two ranks of an NCCL group use one GPU.",
        "Call `torch.cuda.set_device` with each rank's local rank.",
        is_one_per_line=True,
    ),
    "collective-mismatch": Kind(
        "error",
        "Ranks disagree on a call's op, size, dtype, root or order, which ends the job.",
        "Make the same calls on every rank.",
        is_one_per_line=True,
    ),
    "deadlock": Kind(
        "error",
        "A rank waits for one that has exited or that waits for it, which ends the job.",
        "Reorder the calls, or group them with `batch_isend_irecv`.",
        is_one_per_line=True,
    ),
    "stream-race": Kind(
        "error",
        "Two streams use the same bytes in no fixed order, and one of them writes.",
        "Call `wait_stream`, or `wait()` on a collective's handle.",
        is_one_per_line=True,
    ),
    "transfer-race": Kind(
        "error",
        "The host uses pinned memory while a `non_blocking` copy of it may be running.",
        "Call `synchronize()` first.",
        is_one_per_line=True,
    ),
    "reused-memory": Kind(
        "error",
        "A stream may get the memory of a freed tensor that another stream still uses.",
        "Call `record_stream` on the tensor before it is freed.",
        is_one_per_line=True,
    ),
    "unfinished-event": Kind(
        "error",
        "An event was timed before anything waited for it.",
        "Call the event's `synchronize()` first.",
    ),
    "capture-error": Kind(
        "error",
        "A CUDA graph's capture forbids the call, or a `CUDAGraph` is misused.",
        "Move the call out of the capture.",
    ),
    "freed-graph-input": Kind(
        "error",
        "A graph was replayed after one of its tensors was freed.",
        "Keep the tensor, and refill it with `copy_()`.",
        is_one_per_line=True,
    ),
    "out-of-memory": Kind(
        "error",
        "The GPU has no room for an allocation.",
        "Free what the largest holders keep, or use a smaller batch.",
        is_one_per_line=True,
    ),
    "lost-thread-local": Kind(
        "error",
        "A backward pass reads a `threading.local` or a `ContextVar` that only its caller has set. "
        "CUDA runs the pass on another thread.",
        "Pass the value as an argument, or keep it on the `ctx`.",
    ),
    "not-simulated": Kind(
        "error",
        "The program needs something that the simulator lacks. It is not a bug of yours.",
        "Check that path on a GPU, and skip it here.",
    ),
    "unchecked": Kind(
        "warning",
        "The run, or a part of it, was not checked.",
        "Remove the cause that the report names.",
    ),
    "half-precision": Kind(
        "warning",
        "An op made inf or NaN from finite inputs, for want of float16's range.",
        "Compute that part in float32 or bfloat16.",
        is_one_per_line=True,
    ),
    "unwritten-memory": Kind(
        "warning",
        "A result depends on memory that was never written, as after `empty` or `to_empty`.",
        "Initialise the tensor, or load it, before it is read.",
        is_one_per_line=True,
    ),
    "conflicting-writes": Kind(
        "warning",
        "An indexed write has different values for one element, and a GPU may keep any.",
        "Make the indices unique, or combine the values with `scatter_reduce`.",
        is_one_per_line=True,
    ),
    "not-reproducible": Kind(
        "warning",
        "The program asked for repeatable results, but an op adds atomically.",
        "Call `torch.use_deterministic_algorithms(True)`.",
    ),
    "replica-drift": Kind(
        "warning",
        "The ranks' copies of a model under DDP differ after a step.",
        "Call the wrapper rather than its `.module`, and wrap the model once it is complete.",
        is_one_per_line=True,
    ),
    "same-samples": Kind(
        "warning",
        "Every rank under DDP trains on the same batches.",
        "Give each rank its own share, as a `DistributedSampler` does.",
        is_one_per_line=True,
    ),
    "repeated-epoch": Kind(
        "warning",
        "A shuffling `DistributedSampler` gives the same order in another epoch.",
        "Call its `set_epoch` before each epoch.",
        is_one_per_line=True,
    ),
    "stray-device": Kind(
        "warning",
        "A rank put data, or left a context, on another rank's GPU.",
        "Call `torch.cuda.set_device` first, and name the rank's own device in `map_location=`.",
        is_one_per_line=True,
    ),
    "default-cpu": Kind(
        "warning",
        "A test that takes `devcheck_device` made a tensor on the default CPU.",
        "Pass `device=devcheck_device`.",
    ),
    "state-leak": Kind(
        "warning",
        "A test left the current device or stream, default device or sync mode changed.",
        "Change it in a `with` block.",
    ),
    "host-sync": Kind(
        "note",
        "The host waits for the GPU. Inside `forbid_sync()` it is an error.",
        "Keep the values on the device.",
    ),
    "wait-in-loop": Kind(
        "note",
        "Under `--time-report`: the host waits for the GPU in every pass of a loop.",
        "Keep the values on the device, and read them after the loop or now and then.",
        is_one_per_line=True,
    ),
    "repeated-upload": Kind(
        "note",
        "Under `--time-report`: a tensor is built on the host, and uploaded again and again.",
        "Make it on the GPU, or upload it once.",
        is_one_per_line=True,
    ),
    "unsynchronized-timing": Kind(
        "note",
        "Under `--time-report`: the host's clock times GPU work that nothing has waited for.",
        "Call `torch.cuda.synchronize()` before each reading, or time with CUDA events.",
        is_one_per_line=True,
    ),
    "made-up-value": Kind(
        "note",
        "The program read a value that `--shapes-only` never computed.",
        "None is needed, unless the value steers the program.",
    ),
    "not-saved": Kind(
        "note",
        "A dry run, with `--shapes-only` or `--steps`, discarded what the program did to files.",
        "None is needed. `--writable PATH` keeps what is written there.",
    ),
    "unverified": Kind(
        "note",
        "A custom op ran, or a compiled kernel was skipped, and CUDA's verdict on it is unknown.",
        "Put its arguments on one device, or check it with `devcheck audit`.",
    ),
}
