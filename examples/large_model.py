"""An ordinary training job for a model of 6.7 billion parameters, far too large for a laptop."""

import torch
from torch import nn

WIDTH, LAYERS, WORDS = 4096, 32, 32_000
BATCH, LENGTH = 2, 2048

torch.set_default_dtype(torch.bfloat16)
layer = nn.TransformerEncoderLayer(WIDTH, 32, 4 * WIDTH, 0.0, "gelu", batch_first=True)
body = nn.TransformerEncoder(layer, LAYERS)
model = nn.Sequential(nn.Embedding(WORDS, WIDTH), body, nn.Linear(WIDTH, WORDS))
model.cuda()
optimizer = torch.optim.AdamW(model.parameters(), fused=True)

for step in range(100_000):
    ids = torch.randint(WORDS, (BATCH, LENGTH)).cuda()
    logits = model(ids)
    loss = nn.functional.cross_entropy(logits.flatten(0, 1), ids.flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step}: loss {loss.item():.2f}")
torch.save(model.state_dict(), "model.pt")
