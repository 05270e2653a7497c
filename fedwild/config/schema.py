"""A run's whole, validated config."""

import math
from collections.abc import Callable
from typing import Any, Literal, Self

from pydantic import Field, PositiveInt

from fedwild.channels import SHARED_METRICS, ChannelSpec, core_channels
from fedwild.config.sections import (
    ModelOptions,
    PrivacyOptions,
    ReportOptions,
    RoundOptions,
    SitesOptions,
    TrainOptions,
)
from fedwild.config.validation import reject_unknown_keys, validate
from fedwild.data.options import DataOptions
from fedwild.discovery import added_parts, part_names
from fedwild.errors import InputError
from fedwild.levels import FULL_LEVEL
from fedwild.methods import MethodOptions, Trait, method_options_type
from fedwild.options import Options
from fedwild.plugins.loading import load_trusted, named_in, plugin_name
from fedwild.privacy.accounting import Mechanism
from fedwild.protocol import Name
from fedwild.tasks.cards import TaskOptions, task_options_type

ENGINE_KEYS = ("engine", "ray_address", "workers")


class Config(Options):
    """Everything that decides a run's result."""

    format: Literal[1] = 1
    recipe: str = Field(default="default", description="A tested set of methods and settings.")
    task: str = Field(default="classification", description="What the model learns.")
    rounds: int = Field(
        default=16,
        ge=0,
        description="Training rounds. 0, with `start_from`, only refits detectors and thresholds.",
    )
    start_from: str | None = Field(
        default=None,
        min_length=1,
        description="A finished run whose weights and classes this one starts from. Set by "
        "`--from`.",
    )
    seed: int = Field(default=0, ge=0, description="Decides all but a deployment's privacy noise.")
    engine: Literal["flower", "inprocess"] = Field(
        default="inprocess",
        description="`flower` simulates on Flower and Ray, which opens a port to this machine's "
        "other users. Both give the same weights.",
    )
    workers: PositiveInt | None = Field(
        default=None,
        description="The most processes that train simulated sites at once. Unset: one for every "
        "`threads` cores, as far as memory allows.",
    )
    ray_address: str | None = Field(
        default=None,
        min_length=1,
        description="HOST:PORT of a Ray cluster to simulate on, with `engine=flower`. Unset: here.",
    )
    threads: PositiveInt = Field(default=1, description="CPU threads that a site computes with.")
    device: Literal["auto", "cpu"] = Field(default="auto", description="`auto`: CUDA if present.")
    trackers: list[str] = Field(
        default=[], description="`tensorboard`, `wandb`. Where else the server logs its figures."
    )
    plugins: list[str] = Field(
        default=[], description="Your own parts: paths of .py files, or installed plug-ins' names."
    )
    classes: list[Name] | None = Field(
        default=None,
        min_length=1,
        description="The class list. Unset: every class that a training site names.",
    )
    data: DataOptions = DataOptions()
    model: ModelOptions = ModelOptions()
    train: TrainOptions = TrainOptions()
    sites: SitesOptions = SitesOptions()
    round: RoundOptions = RoundOptions()
    privacy: PrivacyOptions = PrivacyOptions()
    report: ReportOptions = ReportOptions()
    task_options: TaskOptions = Field(default=task_options_type("classification")(), exclude=True)
    methods: dict[str, MethodOptions] = Field(default={}, exclude=True)

    @classmethod
    def from_document(
        cls, document: dict[str, Any], load: Callable[[list[str]], list[str]] = load_trusted
    ) -> Self:
        """Validate a config as users see it: `methods` lists names, each a key for its options.

        `load` runs its `plugins`. The default runs no file that the user has not named.
        """
        document = document | {"plugins": load(named_in(document))}
        known_methods = part_names("fedwild.methods")
        known_tasks, task = (
            part_names("fedwild.tasks.cards"),
            document.get("task", "classification"),
        )
        own_keys = cls.model_fields.keys() - {"task_options"}
        reject_unknown_keys(document, [*own_keys, *known_methods, *known_tasks])
        for name in sorted(document.keys() & set(known_tasks) - {task}):
            raise InputError(
                f"Options are set for {name}, and this run has task={task}. "
                f"Set task={name}, or remove them."
            )
        task_options = validate(task_options_type(task), document.get(task, {}), prefix=task)
        cards = {
            name: validate(method_options_type(name), document.get(name, {}), prefix=name)
            for name in document.get("methods", [])
        }
        for name in sorted(document.keys() & set(known_methods) - cards.keys()):
            raise InputError(
                f"Options are set for {name}, which this run does not use. "
                f"Add methods=[{name}], or remove them."
            )
        ordered = dict(sorted(cards.items(), key=lambda item: (item[1].order, item[0])))
        rest = {key: value for key, value in document.items() if key not in (*cards, task)}
        return validate(cls, {**rest, "task_options": task_options, "methods": ordered})

    def to_document(self) -> dict[str, Any]:
        """Return the config as plain JSON values, with every default filled in."""
        cards = {name: method.model_dump(mode="json") for name, method in self.methods.items()}
        task = {self.task: own} if (own := self.task_options.model_dump(mode="json")) else {}
        return {**self.model_dump(mode="json"), **task, "methods": list(cards), **cards}

    def for_deployment(self) -> Self:
        """Return the config without a simulation's paths."""
        data = self.data.model_copy(update={"path": None, "ood": None})
        sites = self.sites.model_copy(update={"state": None})
        changes = {"data": data, "sites": sites, "start_from": None}
        return self.without_engine().model_copy(update=changes)

    def without_engine(self) -> Self:
        """Return the config without the keys that only say where a simulation computes."""
        return self.model_copy(
            update={key: Config.model_fields[key].default for key in ENGINE_KEYS}
        )

    def for_deployed_sites(self) -> Self:
        """Return the config with no path, and without the plug-ins that only the server runs."""
        methods = {name: method for name, method in self.methods.items() if method.acts_at_sites}
        used = {
            *map(added_parts("fedwild.methods").get, methods),
            added_parts("fedwild.tasks.cards").get(self.task),
            added_parts("models.backbones").get(self.model.backbone_name),
        }
        changes = {
            "data": self.data.for_sites(),
            "model": self.model.for_sites(),
            "methods": methods,
            "plugins": [name for name in map(plugin_name, self.plugins) if name in used],
        }
        if self.round.selection in added_parts("fedwild.selection"):
            changes["round"] = self.round.model_copy(update={"selection": "all", "sites": None})
        return self.for_deployment().model_copy(update=changes)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process must load the plug-ins before it can have their options."""
        return type(self).from_document, (self.to_document(),)

    @property
    def data_seed(self) -> int:
        """What decides the assignment of images to sites, and which of them a cap keeps."""
        return self.seed if self.data.seed is None else self.data.seed

    @property
    def caches_features(self) -> bool:
        """Whether sites train on features that they compute once for each image."""
        return self.model.is_frozen and not self.providers(Trait.TUNES_ENCODER)

    def training_rounds(self) -> int:
        """Return how often a site may be asked to train, over all of the run's models."""
        return self.rounds * math.prod(method.trainings() for method in self.methods.values())

    def providers(self, trait: Trait) -> list[str]:
        """Return the names of the run's methods that have a trait."""
        return [name for name, method in self.methods.items() if trait in method.provides()]

    def channels(self) -> dict[str, ChannelSpec]:
        """Return every channel that a site may be asked for in this run."""
        added = [spec for method in self.methods.values() for spec in method.sends()]
        core = core_channels(self.task_options, self.report.samples)
        if self.providers(Trait.PERSONALISES) or self.providers(Trait.ADAPTS):
            added.append(SHARED_METRICS)
        return {spec.name: spec for spec in [*core, *added]}

    def planned_releases(self) -> list[Mechanism]:
        """Return what the run will charge to a site, or raise InputError if no noise can do."""
        return [each for method in self.methods.values() for each in method.planned_releases(self)]

    def holds_full_model(self, level: int) -> bool:
        """Say whether a site of this level is ever sent the full model."""
        return level == FULL_LEVEL or not self.providers(Trait.WITHHOLDS_FULL_MODEL)
