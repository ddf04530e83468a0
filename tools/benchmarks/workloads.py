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


def _encoder(device: str, dropout: float = 0.0) -> nn.Module:
    # Not nn.TransformerEncoder, whose deepcopy FakeTensorMode cannot follow.
    layers = [
        nn.TransformerEncoderLayer(64, 4, 256, dropout, batch_first=True, device=device)
        for _ in range(2)
    ]
    return nn.Sequential(*layers)


def transformer(device: str, dropout: float = 0.0) -> Work:
    return _training_step(_encoder(device, dropout), _sequences(device))


def transformer_half(device: str) -> Work:
    return _training_step(_encoder(device).half(), _sequences(device).half())


def transformer_autocast(device: str) -> Work:
    model, x, scaler = _encoder(device), _sequences(device), torch.amp.GradScaler(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(device, torch.float16):
            loss = model(x).square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    return step


def draw(device: str, fill: str) -> Work:
    """Of a size at which each of a GPU's threads uses only one of its four values."""
    method: Work = getattr(torch.empty(100_000, device=device), fill)
    return method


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
