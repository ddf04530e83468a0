"""CUDA tensors sent to another process."""

from support import run_source, succeeded


def test_children_inherit_and_tensors_cross_queues(tmp_path):
    source = """
        import subprocess, sys, torch

        def work(inbox, outbox):
            outbox.put(inbox.get().add_(1) * 10)
            inbox.get()

        def collate(rows):
            return torch.stack(rows).cuda()

        if __name__ == "__main__":
            context = torch.multiprocessing.get_context("spawn")
            inbox, outbox, x = context.Queue(), context.Queue(), torch.ones(2, device="cuda:2")
            child = context.Process(target=work, args=(inbox, outbox))
            child.start()
            inbox.put(x)
            print(outbox.get(), x)
            inbox.put(None)
            print(*torch.utils.data.DataLoader(
                torch.ones(2), 2, num_workers=1, collate_fn=collate, multiprocessing_context=context
            ), flush=True)
            subprocess.run([sys.executable, "-c", "import torch; print(torch.cuda.device_count())"])
    """
    done = run_source(tmp_path, source, "--devices", "3")
    assert succeeded(done).splitlines() == [
        "tensor([20., 20.], device='cuda:2') tensor([2., 2.], device='cuda:2')",
        "tensor([1., 1.], device='cuda:0')",
        "3",
    ]


def test_tensors_that_share_a_storage_still_do_in_a_child(tmp_path):
    source = """
        import torch

        def work(rank, whole, tail, halves):
            assert tail.untyped_storage() is whole.untyped_storage() is halves.untyped_storage()
            tail.add_(1)
            print(tail.data_ptr() - whole.data_ptr(), torch.cuda.memory_allocated())

        if __name__ == "__main__":
            x = torch.zeros(4, device="cuda")
            torch.multiprocessing.spawn(work, (x, x[2:], x.view(torch.half)))
            print(x.resize_(100)[:4].tolist())
    """
    assert succeeded(run_source(tmp_path, source)) == "8 512\n[0.0, 0.0, 1.0, 1.0]\n"


def test_no_write_is_lost_while_a_queue_shares_the_tensor(tmp_path):
    source = """
        import torch
        queue = torch.multiprocessing.get_context("spawn").Queue()
        for _ in range(3):
            queue.put(x := torch.zeros(12_000_000, device="cuda"))
            for _ in range(10):
                x += 1
            print(queue.get().min().item(), x.min().item())
    """
    assert succeeded(run_source(tmp_path, source)) == "10.0 10.0\n" * 3
