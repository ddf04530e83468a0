"""Two pinned buffers and two device slots take turns, guarded by events in both directions."""

import torch

copier, main = torch.cuda.Stream(), torch.cuda.current_stream()
staging = [torch.empty(4, pin_memory=True) for _ in range(2)]
slots = [torch.zeros(4, device="cuda") for _ in range(2)]
filled = [torch.cuda.Event() for _ in range(2)]
consumed = [torch.cuda.Event() for _ in range(2)]
total = torch.zeros(4, device="cuda")
copier.wait_stream(main)


def prefetch(step):
    turn = step % 2
    filled[turn].synchronize()  # the last upload has left this pinned buffer; a no-op at first
    staging[turn].fill_(10.0**step)
    with torch.cuda.stream(copier):
        consumed[turn].wait()  # the last reader has left this slot
        slots[turn].copy_(staging[turn], non_blocking=True)
        filled[turn].record()


prefetch(0)
for step in range(5):
    if step < 4:
        prefetch(step + 1)
    main.wait_event(filled[step % 2])
    total += slots[step % 2]
    consumed[step % 2].record(main)
assert total.tolist() == [11111.0] * 4
print("ok")
