"""A finished model with its guard: written by the server, read to predict and evaluate."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from fedwild.config.schema import Config
from fedwild.data.domain import DomainImages
from fedwild.encoders import store
from fedwild.errors import InputError
from fedwild.messages.wire import Channel, Payload, nest, stamp_of, unnest
from fedwild.model_spec import ModelSpec
from fedwild.runs.folder import FORMAT, RunFolder, require_format
from fedwild.storage import write_atomically
from fedwild.trust.guard import Guard, GuardedModel, fitted_elsewhere


@dataclass(frozen=True)
class TrainedModel:
    """Everything that is needed to use a run's result."""

    config: Config
    classes: list[str]
    weights: Channel
    guard: Payload

    def __post_init__(self) -> None:
        if stale := fitted_elsewhere(self.guard, self.weights):
            raise InputError(
                f"The guard was fitted to other weights ({', '.join(stale)}), so its thresholds "
                "mean nothing. Fit it again to these: `fedwild run --from RUN rounds=0`."
            )

    @property
    def model_spec(self) -> ModelSpec:
        """The model's architecture."""
        return ModelSpec.of(self.config, len(self.classes))

    def under_own_names(self, images: DomainImages) -> DomainImages:
        """Return new data, in whose masks a value without a name means what it did in training."""
        return images.named_by_value(self.config.task_options.classes_by_value(), self.classes)

    def guarded(self) -> GuardedModel:
        """Return the model and its guard as one module, on the CPU."""
        network = self.model_spec.loaded(self.weights, torch.device("cpu"))
        return GuardedModel(network, Guard.of(self.config, self.guard))

    def describe_guard(self) -> dict[str, Any]:
        """Return the summary's `guard`."""
        return Guard.of(self.config, self.guard).describe()

    def save(self, folder: RunFolder, cache: Path | None = None) -> None:
        """Write the weights, and the guard stamped with the weights that it was fitted to."""
        document = self.config.for_deployed_sites().to_document()
        store.copy_into_run(self.config.model, folder.path, cache)
        _write(folder.guard_file, nest(**self.guard), weights=stamp_of(self.weights))
        _write(folder.model_file, self.weights, classes=self.classes, config=document)

    def save_alone(
        self, folder: RunFolder, run: str, cache: Path | None = None, **about: str
    ) -> None:
        """Write a folder that can be used like a run's, for a model that is not the run's own."""
        folder.path.mkdir(parents=True, exist_ok=True)
        self.save(folder, cache)
        folder.write_config(self.config.for_deployed_sites())
        folder.write_summary(run, "completed", model_only=True, classes=self.classes, **about)

    @classmethod
    def load(cls, folder: RunFolder) -> Self:
        """Read a finished run's model, or the first model of a plan that goes on."""
        status = folder.summary()["status"]
        if status != "completed" and not (folder.plan_file.exists() and folder.model_file.exists()):
            if status == "running":
                raise InputError(
                    f"The run in {folder.path} is still training. Wait for it to finish."
                )
            raise InputError(
                f"The run in {folder.path} has no model yet: its status is '{status}'. "
                "Finish it with `fedwild run --resume --out` and that folder."
            )
        weights, about = _read(folder.model_file)
        guard, fitted_to = _read(folder.guard_file)
        if fitted_to["weights"] != stamp_of(weights):
            raise InputError(
                f"{folder.guard_file} was fitted to other weights than {folder.model_file.name}, "
                "so its thresholds mean nothing. Restore both files from the same run."
            )
        config = folder.config_from(about["config"])
        store.take_from_run(config.model, folder.path)
        names = sorted({key.partition("/")[0] for key in guard})
        return cls(config, about["classes"], weights, {name: unnest(guard, name) for name in names})


def _write(path: Path, tensors: Channel, **about: Any) -> None:
    # One metadata key, because safetensors writes several in an order that varies.
    metadata = {"fedwild": json.dumps({"format": FORMAT, **about})}
    write_atomically(
        path, save({name: each.contiguous() for name, each in tensors.items()}, metadata)
    )


def _read(path: Path) -> tuple[Channel, dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            about = json.loads(file.metadata()["fedwild"])
            names = file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
    except (OSError, SafetensorError, KeyError, TypeError, ValueError):
        raise InputError(
            f"{path} is missing or damaged. Restore it from a copy of the run."
        ) from None
    require_format(about.get("format"), path)
    return tensors, about
