"""What simulator.py times. Each function prepares its work on a device."""

import collections
from collections.abc import Callable

import torch
from torch import nn

Work = Callable[[], object]


def add(device: str) -> Work:
    x = torch.ones(1, device=device)
    return lambda: x + x


def add_among(device: str, live: int) -> Work:
    """Each result joins the live tensors, and the oldest of them is freed."""
    x = torch.ones(1, device=device)
    crowd = collections.deque((x + x for _ in range(live)), maxlen=live)
    return lambda: crowd.append(x + x)


def _training_step(model: nn.Module, x: torch.Tensor) -> Work:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    def step() -> None:
        optimizer.zero_grad()
        output = model(x)
        (output[0] if isinstance(output, tuple) else output).square().mean().backward()
        optimizer.step()

    return step


def _sequences(device: str) -> torch.Tensor:
    return torch.ones(8, 32, 64, device=device).cumsum(2).sin()


def transformer(device: str, dropout: float = 0.0) -> Work:
    # Not nn.TransformerEncoder, whose deepcopy FakeTensorMode cannot follow.
    layers = [
        nn.TransformerEncoderLayer(64, 4, 256, dropout, batch_first=True, device=device)
        for _ in range(2)
    ]
    return _training_step(nn.Sequential(*layers), _sequences(device))


def transformer_dropout(device: str) -> Work:
    return transformer(device, dropout=0.1)


def lstm(device: str) -> Work:
    return _training_step(nn.LSTM(64, 256, 2, batch_first=True, device=device), _sequences(device))


def resnet18(device: str) -> Work:
    import torchvision

    model = torchvision.models.resnet18()
    model = model if device == "cpu" else model.to(device)  # FakeTensorMode cannot move one
    return _training_step(model, torch.randn(8, 3, 112, 112).to(device))


def generate(device: str) -> Work:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").to(device)
    # The CPU's weights are a mapped file, which loads lazily and unaligned; a copy is fairer.
    if device == "cpu":
        model._apply(torch.clone)
    prompt = torch.arange(100, 108).view(1, -1).to(device)
    return lambda: model.generate(prompt, max_new_tokens=16, min_new_tokens=16, do_sample=False)
