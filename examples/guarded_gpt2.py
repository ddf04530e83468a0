"""Put the ops around pretrained distilgpt2; its output is unchanged. Needs `transformers`."""

import math

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import torch_devcheck as dc

NAME = "distilbert/distilgpt2"


class CheckedGelu(torch.nn.Module):
    """GPT-2's activation, on the checked tanh."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return 0.5 * x * (1.0 + dc.tanh(math.sqrt(2.0 / math.pi) * (x + 0.044715 * x**3.0)))


def guard(block: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
    dc.expect_same_device([inputs[0], *block.parameters()], "hidden_and_weights")


device = dc.Device("cuda" if torch.cuda.is_available() else "cpu")
tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForCausalLM.from_pretrained(NAME).to(device).eval()
ids = tokenizer("A tensor left on the CPU", return_tensors="pt").input_ids.to(device)

with torch.inference_mode():
    expected = model(ids).logits
    for block in model.transformer.h:
        block.register_forward_pre_hook(guard)
        block.mlp.act = CheckedGelu()
    dc.expect_device(ids, device, "ids")
    actual = dc.checked_outputs(model.forward)(ids).logits

dc.assert_close(actual, expected, rtol=0, atol=0)
print(f"logits of shape {dc.shape_as_tensor(actual).tolist()} are unchanged, bit for bit")
