"""Answers a task for each line of arguments, by forking a process that has torch.

Each message still gets a process of its own, but is spared seconds of imports.
"""

import gc
import importlib
import json
import logging
import os
import sys
import traceback
from pathlib import Path
from typing import Any, NoReturn

RUNNER = "fedwild_cli.serving.app_runner"
READY = "FEDWILD_READY_FILE"
"""The variable that names a file to make once the imports are done."""
# Optimisers import torch._dynamo on first use.
PRELOADED = ("torch", "torch._dynamo", "torch_pruning", "opacus.accountants", "hydra", RUNNER)


def _launch_forever() -> None:
    # CUDA's default check for a device would leave forked processes unable to use one.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    gc.disable()
    for name in PRELOADED:
        importlib.import_module(name)
    # The runner has brought in the installed `fedwild`, which would hide the app's own.
    for name in [each for each in sys.modules if each.partition(".")[0] == "fedwild"]:
        del sys.modules[name]
    # Or each fork's first collection would copy every page that holds an object.
    gc.freeze()
    gc.enable()
    # Opacus installs a root handler, which would repeat Flower's log, debug lines included.
    logging.getLogger().handlers.clear()
    if ready := os.environ.get(READY):
        Path(ready).touch()
    for line in sys.stdin:
        if process := os.fork():
            os.waitpid(process, 0)
        else:
            _answer(json.loads(line))


def _answer(arguments: dict[str, Any]) -> NoReturn:
    try:
        reseed()
        importlib.import_module(RUNNER).run_task(**arguments)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def reseed() -> None:
    """Give this process its own randomness, or every fork would draw the same numbers."""
    import numpy as np
    import torch

    np.random.seed()
    torch.seed()


if __name__ == "__main__":
    _launch_forever()
