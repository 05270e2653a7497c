"""How much of a simulation this machine can compute at once."""

import shutil

import psutil

from fedwild.config.schema import Config
from fedwild.machine import prepare_device, usable_cores

BYTES_PER_WORKER = 3 * 2**30


def core_shares(config: Config) -> int:
    """Return how many processes of the config's `threads` the cores can serve."""
    return max(1, usable_cores() // config.threads)


def worker_count(config: Config) -> int:
    """Return how many training processes the cores and the memory allow. A GPU gets one."""
    fit_in_memory: int = psutil.virtual_memory().available // BYTES_PER_WORKER
    return 1 if usable_gpus(config) else max(1, min(core_shares(config), fit_in_memory))


def usable_gpus(config: Config) -> int:
    """Return how many GPUs the config would train on."""
    if config.device == "cpu" or not shutil.which("nvidia-smi"):
        return 0
    import torch

    is_usable = prepare_device(config.device, torch.get_num_threads()).type == "cuda"
    return torch.cuda.device_count() if is_usable else 0
