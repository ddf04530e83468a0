"""Runs jobs in forks of this process, which spares each rank the import of torch.

Each argument is a job, "RANKS PROGRAM ARGUMENT...", where 0 ranks means a lone process. Its findings
carry that text as their test, and a line of JSON gives it with the exit statuses.
"""

import json
import multiprocessing
import os
import runpy
import shlex
import socket
import sys

import torch

from _devcheck.simulator.errors import reporter


def run_job(name, ranks, function, *arguments):
    def run_rank(rank, port):
        reporter.current().ledger.test = name
        if ranks:
            os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks))
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
            torch.set_num_threads(1)
        function(*arguments)

    with socket.socket() as reservation:  # rank 0 can still listen on its port
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        make, port = multiprocessing.get_context("fork").Process, reservation.getsockname()[1]
        processes = [make(target=run_rank, args=(rank, port)) for rank in range(ranks or 1)]
        for process in processes:
            process.start()
        for process in processes:
            process.join(200)
            process.kill()
            process.join()
    return [process.exitcode for process in processes]


def run_program(*words):
    sys.argv[:] = words
    runpy.run_path(words[0], run_name="__main__")


if __name__ == "__main__":
    import torch._dynamo  # as optimizers and DDP would, in each fork

    for job in sys.argv[1:]:
        ranks, *words = shlex.split(job)
        print(json.dumps([job, run_job(job, int(ranks), run_program, *words)]), file=sys.stderr)
