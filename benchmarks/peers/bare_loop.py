"""The floor: the steps alone, with no message, check or average.

python bare_loop.py FOLDER PROCESSES THREADS
"""

import multiprocessing
import sys
from multiprocessing.synchronize import Barrier

import torch
from workload import workload_at

from fedwild.machine import reuse_freed_memory
from fedwild.preloading import preload


def work(folder: str, first: int, processes: int, threads: int, barrier: Barrier) -> None:
    torch.set_num_threads(threads)
    reuse_freed_memory()
    workload = workload_at(folder)
    model, sites = workload.model(), [*map(workload.data, range(first, workload.sites, processes))]
    for _ in range(workload.rounds):
        for images, labels in sites:
            workload.train(model, images, labels)
        if barrier.wait() == 0:
            workload.mark()


if __name__ == "__main__":
    processes, threads = map(int, sys.argv[2:])
    preload("torch._dynamo")  # Once, where each process's first optimiser would.
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(processes)
    for first in range(processes):
        context.Process(target=work, args=(sys.argv[1], first, processes, threads, barrier)).start()
