"""One site's check of a folder of new images. Nothing leaves the machine.

With `DATA`, the command checks a model on this machine, and nothing leaves it. `DATA` is a
folder of any depth, a zip or a manifest. An image's label is the nearest folder above it that is
named after one of the model's classes, and other images are unlabelled. For boxes and masks, give
plain images, or a layout that the task trains on with any further images in `unlabelled/`. For
volumes, give plain scans or a layout that the task trains on.

- `--site` defaults to the run's only domain, or to the one that DATA's folder is named after. With
  `--reference` it may be any name.
- `--reference` is needed when the run was deployed or its data has changed, and is read once. Its
  default is the site's test split, or its calibration split if DATA is that test split. A simulated
  run's training images are removed from it, but a deployed run's cannot be known.
- `--false-alarms` is fixed by the first check. Images that do not fill a window wait for the next
  one.
- `--order` fills windows by file name, modification time or row, to show when drift began in a
  backlog. An order that sorts the classes is shuffled, with a warning.

`--json` prints this, where `windows` are those of this check:

    {"format": 1, "alarm": true, "input_shift": false, "concept_drift": true,
     "images": {"read": 430, "new": 200, "new_labelled": 200, "relabelled": 0},
     "windows": [{"test": "concept", "number": 2, "n": 200, "p_value": 1e-12, "alpha": 0.0042,
                  "alarm": true, "error": 0.22,
                  "mistakes": [{"true": "3", "predicted": "7", "n": 21}]}],
     "tests": {"input": {"reference": 400, "windows_tested": 2, "waiting": 30,
                         "first_alarm": null}, "concept": {}},
     "reference": {"source": "clinic_a's test split", "error": 0.03},
     "window": 200, "false_alarms": 0.05, "site": "clinic_a", "weights_hash": "9f2c...",
     "state": "..."}
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import torch

from fedwild.config.schema import Config, Need
from fedwild.data.classes import class_key
from fedwild.data.files import existing_path
from fedwild.errors import InputError
from fedwild.machine import prepare_device
from fedwild.messages.wire import stamp_of
from fedwild.methods.drift import DriftOptions
from fedwild.monitoring.arrivals import Arrivals, follows_classes, in_order, read_arrivals
from fedwild.monitoring.cases import Cases
from fedwild.monitoring.monitor import (
    SMALLEST_REFERENCE,
    Findings,
    Monitor,
    Stream,
    Window,
    error_rate,
    model_of,
)
from fedwild.monitoring.state import MonitorFile
from fedwild.runs.folder import RunFolder
from fedwild.runs.scored_data import require_a_known_class
from fedwild.runs.trained_model import TrainedModel
from fedwild.training.task import load_task
from fedwild_cli.monitoring import references
from server_app.monitoring import require_labels

FORMAT = 1


def local_result(
    monitor: Monitor, findings: Findings, read: int, classes: Sequence[str]
) -> dict[str, Any]:
    """Return the state of a site's alarms, and what this check added."""
    outcomes = monitor.concept.reference
    return {
        "format": FORMAT,
        "alarm": monitor.input_shift or monitor.concept_drift,
        "input_shift": monitor.input_shift,
        "concept_drift": monitor.concept_drift,
        "images": {
            "read": read,
            "new": findings.new,
            "new_labelled": findings.new_labelled,
            "relabelled": findings.relabelled,
        },
        "windows": [_named(window, classes) for window in findings.windows],
        "tests": {
            "input": _test(monitor.inputs, classes),
            "concept": _test(monitor.concept, classes) | {"relabelled": monitor.relabelled},
        },
        "reference": {
            "source": monitor.origin,
            "error": error_rate(outcomes) if monitor.tests_concept else None,
        },
        "window": monitor.window,
        "false_alarms": monitor.false_alarms,
    }


def _test(stream: Stream, classes: Sequence[str]) -> dict[str, Any]:
    return {
        "reference": len(stream.reference),
        "windows_tested": stream.windows,
        "waiting": len(stream.waiting),
        "first_alarm": stream.alarm and _named(stream.alarm, classes),
    }


def _named(window: Window, classes: Sequence[str]) -> Window:
    if "mistakes" not in window:
        return window
    mistakes = [
        {"true": classes[true], "predicted": classes[predicted], "n": count}
        for true, predicted, count in (window["mistakes"] if classes else ())
    ]
    return window | {"mistakes": mistakes}


UNNAMED = "default"


@dataclass(frozen=True)
class Choices:
    """What the user said, besides the run and the data."""

    site: str | None = None
    reference: Path | None = None
    state: Path | None = None
    window: int | None = None
    false_alarms: float | None = None
    order: str | None = None


class LocalCheck:
    """Loads the site's monitor or begins one, shows it the images, and saves it."""

    def __init__(self, folder: RunFolder, choices: Choices, warn: Callable[[str], None]) -> None:
        self._folder, self._choices, self._warn = folder, choices, warn
        self._trained = trained = TrainedModel.load(folder)
        _require_labelled_images(trained.config)
        self._is_of_objects = trained.config.task_options.scores_cases()
        self._stamp = stamp_of(trained.weights)
        device = prepare_device(trained.config.device, torch.get_num_threads())
        network = trained.model_spec.loaded(trained.weights, device)
        self._model = model_of(network, load_task(trained.config, trained.classes))

    def run(self, data: Path) -> dict[str, Any]:
        """Return what `fedwild monitor RUN DATA --json` prints."""
        site = self._site(existing_path(data))
        arrivals, file = self._read(data, site), self._file(site)
        with file.locked():
            monitor = file.load() or self._begin(site, arrivals.cases)
            self._require_same_settings(monitor, file)
            monitor.window = self._choices.window or monitor.window
            findings = monitor.observe(self._ordered(arrivals, monitor), self._model)
            file.save(monitor)
        classes = () if self._is_of_objects else self._trained.classes
        result = local_result(monitor, findings, len(arrivals.cases), classes)
        return result | {"site": site, "weights_hash": self._stamp, "state": str(file.path)}

    def _site(self, data: Path) -> str | None:
        """Only a reference that is taken from the run needs a name that the run knows."""
        site = self._choices.site
        if self._choices.reference or self._file(site).path.exists():
            return site
        return references.site_of(self._folder, data, site)

    def _file(self, site: str | None) -> MonitorFile:
        name = quote(class_key(site or UNNAMED), safe="").replace(".", "%2E")[:200]
        state = self._choices.state or self._folder.path / "monitor" / name
        return MonitorFile(state.expanduser().absolute(), self._stamp)

    def _read(self, path: Path, site: str | None) -> Arrivals:
        domain = site and references.domains_by_name(self._folder).get(site, site)
        trained = self._trained
        config = trained.config
        if not (self._is_of_objects or config.input_spec.is_volume):
            return read_arrivals(path, trained.classes, config.data, domain, self._warn)
        own = config.task_options.reader(), trained.under_own_names
        arrivals = read_arrivals(path, trained.classes, config.data, domain, self._warn, *own)
        if self._is_of_objects:  # Or every case would count as an error.
            found = arrivals.images.classes
            require_a_known_class(found, trained.classes, config.task_options, str(path))
        return arrivals

    def _begin(self, site: str | None, new: Cases) -> Monitor:
        reference, choices = self._reference(site, new), self._choices
        if (count := len(reference.cases.independent())) < SMALLEST_REFERENCE:
            raise InputError(
                f"The reference ({reference.origin}) has {count} independent images that the model "
                f"never trained on, and needs {SMALLEST_REFERENCE}; some hundreds are better. "
                f"Add {references.OWN_REFERENCE}."
            )
        return Monitor.begin(
            reference.cases,
            reference.old,
            self._model,
            false_alarms=choices.false_alarms or DriftOptions().false_alarms,
            window=DriftOptions().window,
            origin=reference.origin,
        )

    def _reference(self, site: str | None, new: Cases) -> references.Reference:
        classes, path = self._trained.classes, self._choices.reference
        if path is None:
            return references.run_reference(self._folder, site or UNNAMED, classes, new)
        given = self._read(path, site).cases
        reference = references.given_reference(
            self._folder, given, str(existing_path(path)), classes
        )
        if left_out := len(given) - len(reference.cases):
            self._warn(f"Left out of the reference {left_out:,} images that were trained on.")
        return reference

    def _require_same_settings(self, monitor: Monitor, file: MonitorFile) -> None:
        reference, rate = self._choices.reference, self._choices.false_alarms
        if reference and Path(monitor.origin).resolve() != reference.expanduser().resolve():
            began = f"another reference, {monitor.origin}"
        elif rate and not np.isclose(rate, monitor.false_alarms):
            began = f"--false-alarms {monitor.false_alarms:g}"
        else:
            return
        raise InputError(
            f"The checks in {file.path} began with {began}. Leave the option out to go on with "
            "them. For another site or a new start, give another --site or --state."
        )

    def _ordered(self, arrivals: Arrivals, monitor: Monitor) -> Cases:
        if (order := self._choices.order) is None:
            return arrivals.cases
        cases = in_order(arrivals, order)
        new = cases[monitor.inputs.are_new(cases)]
        if not self._is_of_objects and follows_classes(new, self._model, monitor.window):
            self._warn(f"In order of {order}, the images are sorted by class. They were shuffled.")
            return arrivals.cases
        return cases


def _require_labelled_images(config: Config) -> None:
    require_labels(config)
    if not (Need.IMAGES in config.task_options.meets() or config.input_spec.is_volume):
        raise InputError(
            f"DATA is read as images, and task={config.task} takes none. Train with "
            "methods=[drift], and ask the sites with `fedwild monitor RUN`."
        )
