"""Where and how tensors are computed."""

from typing import Literal

import torch


def prepare_device(choice: Literal["auto", "cpu"], threads: int) -> torch.device:
    """Fix the thread count, on which sums' last bits depend, and return the device to use."""
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    if choice == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    torch.backends.cudnn.deterministic = True
    return torch.device("cuda")


def mixes_precision(choice: str, device: torch.device) -> bool:
    """Say whether to train in bfloat16, which needs no loss scaling."""
    if choice == "auto":
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return choice == "bfloat16"
