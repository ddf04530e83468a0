"""Programs that made-up values steer, for --shapes-only. The comments say whose fault each end is."""

import itertools
import math
import sys

import torch


def large():
    return torch.randn(1024, 1024, device="cuda") @ torch.randn(1024, 1024, device="cuda")


def loss():
    return large().mean().item()


def too_much():
    return torch.empty(2**40, device="cuda")


class Stopper:
    def update(self, value):
        self.is_done = value < 0


# Ours.


def doubted_view_of_a_mask():
    large()[torch.ones(1024, 1024, device="cuda").triu(1).bool()].view(512 * 1023)


def doubted_maximum_of_nothing():
    kept = (x := large())[x < 0]
    kept.max()


def doubted_pairs_of_all():
    kept = (x := large())[x > 0]
    near = kept[:, None] - kept[None]
    return near


def doubted_assertion():
    assert loss() < 0.5


def doubted_comparison():
    torch.testing.assert_close(large().sum(0), torch.zeros(1024, device="cuda"))


def doubted_guard():
    value = loss()
    if value > 0.5:
        raise ValueError("diverged")


def doubted_exit():
    if loss() > 0.5:
        sys.exit(1)


def doubted_lookup():
    label = large()[0].argmax().item()
    return {0: "cat", 1: "dog"}[label]


def doubted_unset_variable():
    for epoch in range(2):
        if loss() < 0.5:
            best = epoch
    return best


def doubted_lack_of_convergence():
    for _ in range(3):
        if loss() < 0.5:
            return
    raise RuntimeError("no convergence")


def doubted_memory_in_a_branch():
    if loss() > 0.5:
        too_much()


def doubted_loop():
    while loss() > 0.5:
        pass


def doubted_loop_with_a_break():
    for step in itertools.count():
        value = loss()
        if step % 2 and value < 0.5:
            break


def doubted_loop_with_a_stopper():
    stopper = Stopper()
    while True:
        stopper.update(loss())
        if stopper.is_done:
            break


# The program's.


def own_slip_beside_a_value():
    value = loss()
    print(value, undefined)  # noqa: F821


def own_error_after_a_value():
    print(loss())
    large().view(7)


def own_error_in_a_later_pass():
    total = 0
    for width in (1024, 7):
        total += large().view(-1, width).sum().item()


def own_memory_while_logging():
    losses, kept = [], []
    while True:
        losses.append(loss())
        if math.isfinite(losses[-1]):
            kept.append(torch.empty(2**33, device="cuda"))


def own_memory_under_loss_scaling():
    weight = large().requires_grad_()
    optimizer, scaler = torch.optim.SGD([weight]), torch.amp.GradScaler()
    optimizer.register_step_pre_hook(lambda *_: too_much())
    scaler.scale(weight.sum()).backward()
    scaler.step(optimizer)


def own_placement_in_a_branch():
    if loss() > 0.5:
        large() + torch.ones(1024)


# Nobody's.


def fine_long_loop():
    step = 0
    while step < 1200 and loss() > 0.5:
        step += 1


def fine_loop_that_is_entered_often():
    for _ in range(1200):
        while loss() < 0.5:
            pass


globals()[sys.argv[1]]()
