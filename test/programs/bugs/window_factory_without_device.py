"""The analysis window is built without device=, so it stays on the CPU.

source: https://github.com/usc-sail/gard-adversarial-speaker-id/issues/2
raises: RuntimeError
message: stft input and window must be on the same device
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


def power_spectrum(wave, size):
    if FIXED:
        window = torch.hann_window(size, device=wave.device)
    else:
        window = torch.hann_window(size)  # BORN
    frames = torch.stft(wave, size, window=window, return_complex=True)  # FAILS
    return frames.abs().square().mean(dim=-1)


ticks = torch.arange(512, device="cuda")
tone = torch.sin(2 * torch.pi * ticks / 8)
power = power_spectrum(tone, 64)
assert power.argmax().item() == 8
print("ok")
