"""The finished run that a new one starts from. It is only ever read."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from fedwild.config.schema import Config, Trait
from fedwild.data.listing import some_of
from fedwild.documents import Notes
from fedwild.errors import InputError
from fedwild.levels import FULL_LEVEL, PRUNING_RATIOS
from fedwild.messages.wire import Channel, stamp_of
from fedwild.model_spec import ModelSpec
from fedwild.runs.folder import RunFolder
from fedwild.runs.summary import Summary
from fedwild.runs.trained_model import TrainedModel
from models.pruning import slice_weights, strongest_channels
from models.reconstruction import Reconstruction
from server_app.checkpoint import Checkpoint
from strategies.sites.exchange import SiteRegistry


class Parent:
    """A finished run, checked against the config of the run that starts from it."""

    def __init__(self, path: str, config: Config, *, simulated: bool) -> None:
        self._folder, self._config, self._simulated = RunFolder(Path(path)), config, simulated
        self._trained = TrainedModel.load(self._folder)
        before = self._trained.config
        self._lends_backbone = before.task_options.is_pretraining and before.task != config.task
        self._gains_classes = bool(
            config.providers(Trait.LEARNS_NEW_CLASSES) or config.providers(Trait.SOLVES_HEAD)
        )
        self.classes = [] if before.task_options.is_pretraining else self._trained.classes
        self.record = self._describe(self._folder.results())
        self._require(list(self._misfits()))

    def weights(self) -> Channel:
        """Return the weights to start from. A narrower level gets a slice of them."""
        weights, level = self._trained.weights, self._config.model.level
        if level > self._trained.config.model.level:
            weights = self._narrowed(weights, PRUNING_RATIOS[level])
        wanted = ModelSpec.of(self._config, len(self.classes) or 1).skeleton().state_dict()
        if self._lends_backbone:
            weights, wanted = _encoder_in(weights), _encoder_in(wanted)
        if not wanted or _shapes(weights) != _shapes(wanted):
            self._require([self._other_architecture()])
        return {name: weights[name] for name in wanted}

    def _narrowed(self, weights: Channel, ratio: float) -> Channel:
        """Return the slice that the parent's own weak sites would have been sent."""
        model_spec, file = self._trained.model_spec, self._folder.checkpoint_file
        full = model_spec.options.model_copy(update={"level": FULL_LEVEL})
        plan = replace(model_spec, options=full).plan()
        if file.exists() and (measured := Checkpoint.load(file).stage_states.get("dapperfl")):
            return Reconstruction(plan, ratio=ratio, **measured).slice(weights)
        return slice_weights(plan, weights, strongest_channels(plan, weights, ratio))

    def starting_classes(self) -> list[str]:
        """Return the run's class list, or none if the sites are to name the classes."""
        return list(self._config.classes or (() if self._gains_classes else self.classes))

    def require_known(self, classes: Sequence[str]) -> None:
        """Raise InputError if images would be left out for their class without the user's say."""
        is_fixed = self.classes and self._config.classes is None and not self._gains_classes
        if is_fixed and (new := sorted(set(classes) - set(self.classes))):
            self._require(
                [
                    f"The data has classes that its model lacks: {some_of(new)}. To learn them, "
                    "add methods=[continual,target]. "
                    f"To leave them out, set classes=[{self._listed()}]."
                ]
            )

    def warnings(self) -> Iterator[str]:
        """Yield what the new run's own figures would not show."""
        if self._config.providers(Trait.TRAINS_PRIVATELY) and not self.record["private_weights"]:
            yield (
                "The parent run was trained without DP. Epsilon covers this run's updates, and "
                "not what the model had already learned."
            )
        before, now = self._trained.config, self._config
        if now.providers(Trait.SOLVES_HEAD):
            yield "The head is solved afresh, so it knows only the images of this run's sites."
        elif "closed_form" in before.methods:
            yield (
                "The parent's head may have been solved from images that now calibrate it, which "
                "makes prediction sets too small. Keep closed_form, to solve it afresh."
            )
        if now.data_seed != before.data_seed:
            yield (
                "data.seed differs from the parent run's, so sites may now hold other images than "
                "they did."
            )
        if replace(now.input_spec, shape=()) != replace(before.input_spec, shape=()):
            yield (
                "Images are scaled or fitted otherwise than in the parent run, so its model sees "
                "other pixels. Other levels also move ungrouped images between splits."
            )
        for key in ("split_rule", "near_duplicates"):
            if getattr(now.data, key) != getattr(before.data, key):
                yield (
                    f"data.{key} differs from the parent run's, so images that it trained on may "
                    "now be calibrated and tested on."
                )

    def hand_down_site_state(self, run: RunFolder) -> None:
        """Give simulated sites a copy of their ledgers and logs, so that epsilon only grows."""
        source, wanted = self._folder.sites_folder, self._simulated and self._has_own_state()
        target = Path(self._config.sites.state or run.sites_folder)
        if wanted and source.is_dir() and not target.exists():
            partial = target.with_name(f".{target.name}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            shutil.copytree(source, partial)
            partial.rename(target)

    def _describe(self, summary: Summary) -> Notes:
        earlier, config = summary["parent"], self._trained.config
        seen = {name for name, domain in summary["domains"].items() if domain["seen"]}
        return {
            "run": summary["run"],
            "path": str(self._folder.path),
            "weights": stamp_of(self._trained.weights),
            "rounds": summary["rounds"],
            "level": config.model.level,
            "trained_on": sorted(seen.union(earlier["trained_on"] if earlier else ())),
            "private_weights": bool(config.providers(Trait.TRAINS_PRIVATELY))
            and (earlier is None or earlier["private_weights"]),
            "epsilon": max((site["epsilon"] for site in summary["sites"].values()), default=0.0),
            "same_ledgers": summary["simulated"] == self._simulated and self._shares_ledgers(),
            "privacy": summary["privacy"],
            "parent": earlier,
        }

    def _shares_ledgers(self) -> bool:
        if not self._simulated:
            return True
        if self._has_own_state():
            return self._folder.sites_folder.is_dir()
        theirs = (self._folder.config().sites.state, str(self._folder.sites_folder))
        return self._config.sites.state in theirs

    def _has_own_state(self) -> bool:
        state = self._config.sites.state
        return not state or Path(state).parent == self._folder.levels_folder

    def _misfits(self) -> Iterator[str]:
        before, now = self._trained.config, self._config
        old, new = (_architecture(config) for config in (before, now))
        for key in old:
            if old[key] != new[key] and not (key == "task" and self._lends_backbone):
                yield f"It has {key}={old[key]}, and this run {new[key]}. Leave {key} as it was."
        if now.model.level < before.model.level:
            yield (
                f"It has model.level={before.model.level}, and a model can only be narrowed. "
                "Start from a wider run."
            )
        first = now.classes and now.classes[: len(self.classes) if self._gains_classes else None]
        if first and self.classes and first != self.classes:
            yield f"Its classes are [{self._listed()}]. Give those first, or classes=null."
        if now.data.holdout in self.record["trained_on"]:
            yield (
                f"It was trained on '{now.data.holdout}', so that domain is not unseen. Hold out "
                "another, or set data.holdout=null."
            )

    def _other_architecture(self) -> str:
        old = dict(self._trained.model_spec.methods)
        new = dict(ModelSpec.of(self._config, len(self.classes)).methods)
        changed = [name for name in sorted(old | new) if old.get(name) != new.get(name)]
        if self._lends_backbone:  # Its own method only added layers that are dropped.
            changed = [n for n in changed if Trait.IGNORES_LABELS not in (old | new)[n].provides()]
        return (
            "Its weights do not fit this run's model. Leave "
            f"{' and '.join(changed) or 'data.image_size'} as in that run."
        )

    def _listed(self) -> str:
        return ",".join(self.classes)

    def _require(self, misfits: Sequence[str]) -> None:
        if misfits:
            raise InputError("\n".join([f"Cannot start from {self._folder.path}.", *misfits]))


def inherited_into(fresh: Channel, inherited: Channel, registry: SiteRegistry) -> Channel:
    """Return new weights, with whatever a parent has of them. New classes' rows stay new."""
    weights = dict(fresh)
    for name, tensor in inherited.items():
        grows = tensor.shape != fresh[name].shape
        weights[name] = (
            torch.cat([tensor, fresh[name][len(registry.inherited) :]]) if grows else tensor
        )
    return weights


def _encoder_in(weights: Channel) -> Channel:
    return {name: each for name, each in weights.items() if name.startswith("backbone.")}


def _architecture(config: Config) -> Notes:
    options = config.model.model_dump(exclude={"level", "resolved"})
    if encoder := config.model.resolved:
        # Its weights say which encoder it is, wherever they lie.
        options["encoder"] = f"{encoder.architecture} ({encoder.digest[:12]})"
    return {"task": config.task} | {f"model.{key}": value for key, value in options.items()}


def _shapes(weights: Channel) -> dict[str, tuple[int, ...]]:
    return {name: tuple(each.shape) for name, each in weights.items()}
