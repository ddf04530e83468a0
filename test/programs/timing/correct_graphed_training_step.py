"""Forward, backward and the optimizer step are warmed up on a side stream, captured once and replayed."""

import torch

model = torch.nn.Linear(2, 1, bias=False).to("cuda")
torch.nn.init.zeros_(model.weight)
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
x = torch.zeros(1, 2, device="cuda")


def step():
    loss = model(x).sum()
    loss.backward()
    optimizer.step()
    return loss.detach()


side = torch.cuda.Stream()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    for _ in range(2):
        optimizer.zero_grad(set_to_none=True)
        step()
torch.cuda.current_stream().wait_stream(side)

x.fill_(100.0)  # capture records the step and does not run it
optimizer.zero_grad(set_to_none=True)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    loss = step()

losses = []
for level in (2.0, 4.0, 6.0):
    x.copy_(torch.full((1, 2), level).pin_memory(), non_blocking=True)
    graph.replay()
    losses.append(loss.clone())
assert torch.stack(losses).tolist() == [0.0, -8.0, -36.0]
assert model.weight.tolist() == [[-6.0, -6.0]]
print("ok")
