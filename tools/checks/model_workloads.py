"""The programs that models.py runs. They know nothing of the simulator."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, TensorDataset

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
GPT2 = "distilbert/distilgpt2"


def generate() -> torch.Tensor:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    prompt = AutoTokenizer.from_pretrained(GPT2)("The tensor was on", return_tensors="pt")
    model = AutoModelForCausalLM.from_pretrained(GPT2).to(DEVICE)
    return model.generate(**prompt.to(DEVICE), max_new_tokens=20, do_sample=False)


def trainer(option: str = "") -> torch.Tensor:
    from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

    no_dropout = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
    model = AutoModelForCausalLM.from_pretrained(GPT2, n_layer=2, **no_dropout)
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(0, 5000, (8, 8))]
    arguments = TrainingArguments(
        "output",
        max_steps=3,
        per_device_train_batch_size=4 if option == "doubled" else 2,
        fp16=option == "fp16",
        logging_steps=1,
        save_steps=3,
        report_to=[],
    )
    fitted = Trainer(model, arguments, train_dataset=rows)
    if option == "fp16":  # at the default scale the first two steps overflow, and are skipped
        fitted.accelerator.scaler = torch.amp.GradScaler(init_scale=256)
    fitted.train()
    losses = [entry["loss"] for entry in fitted.state.log_history if "loss" in entry]
    return torch.tensor(losses, dtype=torch.float64, device=model.device)


def resnet18() -> torch.Tensor:
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    images, labels = torch.randn(4, 3, 64, 64).to(DEVICE), torch.arange(4).to(DEVICE)
    torch.nn.functional.cross_entropy(model(images), labels).backward()
    optimizer.step()
    return model(images)


def _regression(batch_size: int) -> tuple[torch.nn.Module, DataLoader[Any]]:
    data = TensorDataset(torch.randn(32, 4), torch.randn(32, 1))
    return torch.nn.Linear(4, 1), DataLoader(data, batch_size, pin_memory=DEVICE == "cuda")


def lightning(strategy: str = "auto") -> torch.Tensor:
    import lightning

    devices = 2 if strategy == "ddp" else 1
    layer, loader = _regression(8 // devices)

    class Regressor(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.layer = layer

        def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
            loss = torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])
            self.log("loss", loss, sync_dist=True)
            return loss

        def on_train_end(self) -> None:
            self.trained = self.layer.weight.detach().clone()

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.SGD(self.parameters(), lr=0.1)

    if devices > 1:  # in order, so that the ranks' batches add up to the single process's
        sampler = torch.utils.data.DistributedSampler(
            loader.dataset, devices, int(os.environ.get("LOCAL_RANK", 0)), shuffle=False
        )
        loader = DataLoader(loader.dataset, loader.batch_size, sampler=sampler)
    model, accelerator = Regressor(), "gpu" if DEVICE == "cuda" else "cpu"
    options = {"accelerator": accelerator, "devices": devices, "strategy": strategy}
    lightning.Trainer(max_epochs=2, logger=False, **options).fit(model, loader)
    return model.trained


def accelerate() -> torch.Tensor:
    from accelerate import Accelerator

    accelerator = Accelerator()
    model, loader = _regression(8 // accelerator.num_processes)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    for x, y in loader:
        optimizer.zero_grad()
        accelerator.backward(torch.nn.functional.mse_loss(model(x), y))
        optimizer.step()
    accelerator.end_training()
    return next(model.parameters())


def encode() -> torch.Tensor:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    return model.encode(["A tensor left behind.", "Short."], convert_to_tensor=True)


def safetensors() -> torch.Tensor:
    from safetensors.torch import load_file, save_file

    save_file({"x": torch.randn(8).to(DEVICE)}, "x.safetensors")
    return load_file("x.safetensors", device=DEVICE)["x"]


if __name__ == "__main__":
    path, name, *arguments = sys.argv[1:]
    torch.manual_seed(0)
    result = globals()[name](*arguments)
    if os.environ.get("LOCAL_RANK", "0") == "0":
        Path(path).write_text(json.dumps([result.device.type, result.flatten().tolist()]))
