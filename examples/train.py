"""An ordinary CUDA training script, with three planted device bugs that no CPU run would show."""

import torch
from torch import nn


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.spans = torch.tensor([2.0, 4.0])
        self.hidden = [nn.Linear(2, 16)]
        self.head = nn.Linear(16, 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x / self.spans
        for layer in self.hidden:
            x = layer(x).relu()
        return self.head(x)


torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = Classifier().to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.05)

for step in range(1, 61):
    points = torch.randn(64, 2)
    labels = (points.sum(1) > 0).long()
    labels.to(device)
    loss = nn.functional.cross_entropy(model(points.to(device)), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 20 == 0:
        print(f"step {step}: loss {loss.item():.2f}")
print("finished training")
