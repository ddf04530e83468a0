"""Run one workload on "cuda", and print its peak in bytes: allocated, then reserved.

python tools/checks/memory_workloads.py NAME
"""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def train(loss: Callable[[], Tensor], optimizer: torch.optim.Optimizer, half: Any = None) -> None:
    scaler = torch.amp.GradScaler(enabled=half == torch.float16)
    for _ in range(2):
        with torch.autocast("cuda", half, enabled=half is not None):
            value = loss()
        scaler.scale(value).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()


def trainable(model: nn.Module) -> Iterable[Tensor]:
    return [each for each in model.parameters() if each.requires_grad]


def tokens(*shape: int) -> Tensor:
    return torch.randint(5, 1000, shape).cuda()


def classifier(name: str, batch: int, half: Any = None, layout: Any = None) -> None:
    import timm

    layout = layout or torch.contiguous_format
    model = timm.create_model(name).to("cuda", memory_format=layout)
    images = torch.zeros(batch, 3, 224, 224).to("cuda", memory_format=layout)
    labels = tokens(batch)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    train(lambda: F.cross_entropy(model(images), labels), optimizer, half)


def unet() -> None:
    from diffusers import UNet2DModel

    model = UNet2DModel(sample_size=64, block_out_channels=(128, 256, 384, 512)).cuda()
    images, times = torch.zeros(16, 3, 64, 64, device="cuda"), tokens(16)
    optimizer = torch.optim.AdamW(model.parameters())
    train(lambda: F.mse_loss(model(images, times).sample, images), optimizer, torch.bfloat16)


def llama(**options: Any) -> Any:
    from transformers import AutoModelForCausalLM, LlamaConfig

    config = LlamaConfig(
        hidden_size=2048,
        intermediate_size=5632,
        num_hidden_layers=22,
        num_attention_heads=32,
        num_key_value_heads=4,
    )
    with torch.device("cuda"):
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, **options)


def fine_tune(model: Any, batch: int, length: int, half: Any = None) -> None:
    ids = tokens(batch, length)
    train(lambda: model(input_ids=ids, labels=ids).loss, torch.optim.AdamW(trainable(model)), half)


def checkpointing() -> None:
    model = llama()
    model.gradient_checkpointing_enable()
    fine_tune(model.train(), 8, 2048)


def lora() -> None:
    from peft import LoraConfig, get_peft_model

    adapters = LoraConfig(r=16, lora_dropout=0.05, target_modules="all-linear")
    fine_tune(get_peft_model(llama(), adapters).train(), 2, 1024)


def generate() -> None:
    ids = tokens(16, 1024)
    llama().generate(ids, min_new_tokens=8, max_new_tokens=8, do_sample=False)


def bert() -> None:
    from transformers import BertConfig, BertForMaskedLM

    fine_tune(BertForMaskedLM(BertConfig()).cuda().train(), 16, 512, torch.float16)


def encoder() -> None:
    layer = nn.TransformerEncoderLayer(512, 8, batch_first=True)
    model, x = nn.TransformerEncoder(layer, 6).cuda(), torch.zeros(32, 256, 512, device="cuda")
    train(lambda: model(x).square().mean(), torch.optim.Adam(model.parameters()))


def ranking() -> None:
    table = nn.Embedding(200_000, 128, device="cuda")
    users = tokens(1024)

    def loss() -> Tensor:
        scores = F.normalize(table(users)) @ table.weight.T
        best, places = scores.topk(100)
        return best.mean() + scores.sort().values.cumsum(1).std() + table.weight[places].norm()

    train(loss, torch.optim.Adagrad(table.parameters()))


WORKLOADS: dict[str, Callable[[], None]] = {
    "resnet50": lambda: classifier("resnet50", 32),
    "resnet50-channels-last": lambda: classifier(
        "resnet50", 64, torch.float16, torch.channels_last
    ),
    "convnext": lambda: classifier("convnext_tiny", 32, torch.bfloat16),
    "vit": lambda: classifier("vit_base_patch16_224", 32, torch.bfloat16),
    "unet": unet,
    "bert": bert,
    "encoder": encoder,
    "llama": lambda: fine_tune(llama(), 2, 1024),
    "llama-eager": lambda: fine_tune(llama(attn_implementation="eager"), 1, 1024),
    "checkpointing": checkpointing,
    "lora": lora,
    "generate": generate,
    "ranking": ranking,
}

if __name__ == "__main__":
    WORKLOADS[sys.argv[1]]()
    print(torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved())
