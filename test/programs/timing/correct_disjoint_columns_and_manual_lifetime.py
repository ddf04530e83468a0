"""Streams share a read-only input and write interleaved columns of one tensor; a join replaces record_stream."""

import torch

main, sides = torch.cuda.current_stream(), [torch.cuda.Stream(), torch.cuda.Stream()]
table = torch.zeros(3, 2, device="cuda")

for level in (1.0, 10.0, 100.0):
    shared = torch.full((3,), level, device="cuda")
    for column, side in enumerate(sides):
        side.wait_stream(main)
        with torch.cuda.stream(side):
            table[:, column].add_(shared * (column + 1))
    check = shared.sum()  # a third concurrent reader
    for side in sides:
        main.wait_stream(side)
    del shared  # its own stream is now after every reader, so the block may be reused
    scratch = torch.full((3,), -1.0, device="cuda")

assert table.tolist() == [[111.0, 222.0]] * 3 and check.item() == 300.0
print("ok")
