"""One run of a study: checked before anything trains, then started or resumed, and timed."""

import json
import os
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from fedwild.config.schema import Config
from fedwild.data.options import DataOptions
from fedwild.errors import FedWildError, InputError
from fedwild.runs.folder import RULES_OF_0_1_0, RunFolder, read_config_file, with_its_data_rules
from fedwild.storage import write_json
from fedwild_cli.studies.folder import FORMAT, StudyFolder
from fedwild_cli.studies.settings import changes, flat_settings
from server_app.reporting import Event
from strategies.sites.simulation import (
    SimulatedData,
    check_data,
    require_affordable,
    require_suitable_sites,
    settle,
)


@dataclass(frozen=True)
class Job:
    """A config, and the ordinary run folder that it is trained into."""

    label: str
    config: Config
    folder: RunFolder
    data_stamp: str = ""

    def is_finished(self) -> bool:
        """Say whether there is nothing left to train."""
        return _is_finished(self.folder)

    def cpu_seconds(self) -> float | None:
        """Return what the run has cost, over all attempts; None if no study trained it."""
        seconds: float | None = _record(self.folder).get("cpu_seconds")
        return seconds


def has_work(folder: RunFolder) -> bool:
    """Say whether the folder holds a run that got as far as finishing a round."""
    return (folder.summary_file.exists() and folder.metrics_file.exists()) or _is_finished(folder)


def kept_settings(study: StudyFolder) -> list[str]:
    """Return the overrides by which a study's new runs treat the images as its others did."""
    stored = [read_config_file(each) for each in study.path.glob("runs/**/config.yaml")]
    runs = [with_its_data_rules(each)["data"] for each in stored]
    old = RULES_OF_0_1_0.items()
    kept = [f"data.{key}={rule}" for key, rule in old if {run[key] for run in runs} == {rule}]
    return kept + ["plan_around=null"] * any("plan_around" not in each for each in stored)


def _is_finished(folder: RunFolder) -> bool:
    return folder.summary_file.exists() and folder.summary()["status"] == "completed"


def prepare(jobs: Iterable[Job]) -> list[Job]:
    """Return the jobs ready to train, or raise InputError for the first that could not be."""
    divided: dict[tuple[DataOptions, int], SimulatedData] = {}
    prepared = []
    for job in jobs:
        try:
            config = settle(job.config, job.folder)
            # Variants mostly share their data, and dividing a large set is slow.
            if (key := (config.data, config.data_seed)) not in divided:
                divided[key] = check_data(config)
            prepared.append(replace(job, config=config, data_stamp=divided[key].stamp))
            _require_unchanged(prepared[-1])
            if not job.is_finished():
                _require_trainable(config, divided[key])
        except InputError as error:
            raise InputError(f"{job.label}: {error}") from None
    return prepared


def train(job: Job, show: Callable[[Event], None]) -> str | None:
    """Train what is left of the job. Return why it failed, or None."""
    from fedwild_cli.launch.simulation import run_on_engine

    _load_libraries()
    resume = has_work(job.folder)
    earlier = (job.cpu_seconds() or 0.0) if resume else 0.0
    started = _cpu_clock()

    def record() -> None:
        seconds = round(earlier + _cpu_clock() - started, 2)
        contents = {"format": FORMAT, "data_stamp": job.data_stamp, "cpu_seconds": seconds}
        with suppress(OSError):  # The run itself says when its folder cannot be written to.
            write_json(_record_file(job.folder), contents)

    def record_and_show(event: Event) -> None:
        if event.kind == "progress":
            record()
        show(event)

    trace = job.folder.path / "traceback.txt"
    try:
        trace.unlink(missing_ok=True)
        run_on_engine(job.config, job.folder, record_and_show, resume=resume or _restart(job))
    except FedWildError as error:
        return str(error)
    except Exception as error:  # A fault in one method must not cost the study its other runs.
        with suppress(OSError):
            trace.write_text(traceback.format_exc(), "utf-8")
        return f"{type(error).__name__}: {error}"
    finally:
        record()
    return None


def _restart(job: Job) -> bool:
    """Deal with a run that stopped before its first round, and say whether to resume it."""
    folder = job.folder
    if not (folder.summary_file.exists() and folder.config_file.exists()):
        return False
    stored = folder.config_as_asked()
    is_same = _record(folder).get("data_stamp") == job.data_stamp and not changes(
        flat_settings(stored), flat_settings(job.config)
    )
    if not is_same:
        # There is nothing to lose, and a new run may take the place of a failed one.
        folder.write_summary(folder.summary()["run"], "failed")
    return is_same


def _require_trainable(config: Config, data: SimulatedData) -> None:
    training = len(data.sites) - (config.data.holdout is not None)
    require_suitable_sites(config, list(islice(cycle(config.sites.levels), training)))
    require_affordable(config, simulated=True)


def _require_unchanged(job: Job) -> None:
    if not has_work(job.folder):
        return
    if found := changes(flat_settings(job.folder.config_as_asked()), flat_settings(job.config)):
        raise InputError(f"the config has changed: {found}. Undo that, or change --out.")
    if _record(job.folder).get("data_stamp", job.data_stamp) != job.data_stamp:
        raise InputError(
            f"the data has changed since {job.folder.path} was trained. Restore it, or change "
            "--out."
        )


def _record_file(folder: RunFolder) -> Path:
    return folder.path / ".study.json"


def _record(folder: RunFolder) -> dict[str, Any]:
    try:
        record: dict[str, Any] = json.loads(_record_file(folder).read_bytes())
    except (OSError, ValueError):
        return {}
    return record


def _cpu_clock() -> float:
    """Return the CPU seconds of this process, and of those of its children that have ended."""
    return sum(os.times()[:4])


@cache
def _load_libraries() -> None:
    """Pay for the slow imports off the clock, or the first run would look dearer than the rest."""
    import torch

    for module in ("client_app.handlers", "server_app.run"):
        import_module(module)
    torch.optim.SGD([torch.zeros(1)])  # The first optimiser loads PyTorch's compiler.
