"""A run's validated config, and the base classes of its task's and its methods' options."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, Self

from pydantic import Field, PositiveInt

from fedwild.config.sections import (
    DecisionOptions,
    ModelOptions,
    PrivacyOptions,
    ReportOptions,
    RoundOptions,
    SitesOptions,
    TrainOptions,
)
from fedwild.config.validation import reject_unknown_keys, validate
from fedwild.data.options import DataOptions, InputSpec
from fedwild.discovery import (
    BACKBONES,
    METHODS,
    SELECTORS,
    TASKS,
    added_parts,
    classes_in,
    find_part,
    load_part,
    part_names,
    plugin_name,
    subpackages,
)
from fedwild.errors import InputError
from fedwild.levels import FULL_LEVEL
from fedwild.messages.channels import (
    CASE_COUNTS,
    CORE_CHANNELS,
    DATA_PROBLEMS,
    FINGERPRINT,
    MASKED_CASES,
    MASKED_CONFUSION,
    NOISED_CLASSES,
    OWN_BALANCED,
    PATIENT_COUNTS,
    SAMPLES,
    SHARED_METRICS,
    SUBGROUP_COUNTS,
    SURVEY,
    ChannelSpec,
)
from fedwild.messages.protocol import Name, Participant
from fedwild.options import Options
from fedwild.privacy.accounting import Mechanism

if TYPE_CHECKING:
    from torch import Tensor, nn

    from fedwild.data.reader import Reader
    from fedwild.privacy.accounting import Mechanism
    from models.network import Network


class Need(Enum):
    """What a method may need of a task. The value says why it cannot do without."""

    LABELS = "it needs one class for each example"
    WHOLE_IMAGE = "it needs a class, findings or a number for the whole image"
    NUMBER = "it needs a number for each image"
    IMAGES = "it works on images"
    RESTYLING = "it changes colours, which needs an image whose target does not depend on them"
    PLAIN_LOSS = "it needs a loss that follows from the forward pass on one example alone"
    TARGETS = "it divides several targets among encoders"
    PEOPLE = "it needs several images of each person, as task=face and task=reid have"
    PLACES = "it is for boxes, masks, joints or maps"
    OBJECTS = "it is for the objects of task=detection and task=segmentation"
    NO_LOSS = "it learns features by a loss of its own, as task=representation does"


class TaskOptions(Options):
    """A task's options, and its declarations."""

    name: ClassVar[str]
    """The value of `task`."""
    implementation: ClassVar[str]
    """`module:Class` of the `Task` that has its model, loss and metrics, and imports torch."""
    models: ClassVar[tuple[str, ...]] = ()
    """The models that it takes, the default first. Empty: any backbone for images."""
    is_drawn: ClassVar[bool] = False
    """Its predictions can be drawn on an image, and so the report may show some."""
    draws_masks: ClassVar[bool] = False
    """Its classes, if it has any, are drawn as tints, which need a legend."""
    class_nouns: ClassVar[tuple[str, str]] = ("class", "classes")
    """What people call one of its classes, and several."""
    example_noun: ClassVar[str] = "image"
    """What people call one of its examples."""
    is_pretraining: ClassVar[bool] = False
    """A run of another task may start from its backbone."""
    metrics_sent: ClassVar[str] = "how many {images} the {model} got right"
    """What a metric state holds, in plain words."""
    fingerprint: ClassVar[ChannelSpec] = FINGERPRINT
    """What a site says of its data before a run is planned."""

    def reader(self) -> "Reader":
        """Return what reads the task's data."""
        raise NotImplementedError

    def input_spec(self, data: DataOptions) -> InputSpec:
        """Return what the task's models take. Usually, it is what the reader gives."""
        return data.input_spec(self.reader())

    def target_names(self) -> tuple[str, ...]:
        """Return what is predicted at each pixel, in the order of the model's outputs."""
        return ()

    def has_classes(self) -> bool:
        """Say whether the sites name classes, as of objects, pixels or joints."""
        return True

    def classes_by_value(self) -> dict[str, str]:
        """Return the class of each value in masks, for data that has no list of names."""
        return {}

    def scores_cases(self) -> bool:
        """Say whether each example gets a score of its own, as boxes and masks do."""
        return Need.OBJECTS in self.meets()

    def takes_encoder(self) -> bool:
        """Say whether a plan should build the task's model around a pretrained encoder."""
        return False

    def meets(self) -> set[Need]:
        """Return the needs of methods that the task meets, with these options."""
        raise NotImplementedError

    def objections(self, config: "Config") -> Iterator[str]:
        """Yield, with a remedy, each reason why the task is unsound in this run."""
        yield from ()


def task_names() -> list[str]:
    """List FedWild's tasks, then plug-ins'."""
    return [*_built_in_tasks(), *added_parts(TASKS)]


def task_options_type(name: str) -> type[TaskOptions]:
    """Return the options of the task of that name."""
    return find_part(TASKS, _built_in_tasks(), name, "task")


@cache
def _built_in_tasks() -> dict[str, type[TaskOptions]]:
    families = (classes_in(f"{family}.options", TaskOptions) for family in subpackages(TASKS))
    named = {each.name: each for family in families for each in family if "name" in vars(each)}
    return dict(sorted(named.items()))


@lru_cache(maxsize=8)
def core_channels(task: TaskOptions, samples: int) -> tuple[ChannelSpec, ...]:
    """Return the channels of every run, with what they hold in this task."""
    specs = {spec.name: spec for spec in CORE_CHANNELS}
    for name, images, model in (
        ("progress", "validation images", "shared model"),
        ("metrics", "validation and test images", "final model"),
    ):
        description = task.metrics_sent.format(images=images, model=model)
        specs[name] = replace(specs[name], description=description)
    if Need.LABELS not in task.meets():
        specs["metrics"] = replace(specs["metrics"], sensitivity=None)
        flagged = "how many test images were flagged as unfamiliar, and how many had each OOD score"
        flagged += ", and how much of their objects the margin held" * (
            Need.OBJECTS in task.meets()
        )
        specs["trust"] = replace(specs["trust"], description=flagged)
        del specs["confusion"]
    if not task.has_classes():
        del specs["classes"]
    if not (samples and task.is_drawn):
        del specs[SAMPLES]
    return tuple(specs.values())


class Trait(Enum):
    """Something that a method does, and that other parts must know of."""

    PRUNES = auto()
    WITHHOLDS_FULL_MODEL = auto()
    RUNS_FULL_MODEL = auto()
    WEIGHS_SITES = auto()
    FINDS_DOMAINS = auto()
    COUPLES_EXAMPLES = auto()
    REPLACES_STEP = auto()
    TRAINS_PRIVATELY = auto()
    NOISES_STATISTICS = auto()
    MASKS_SUMS = auto()
    SHARES_LATENTS = auto()
    CHANGES_PIXELS = auto()
    REPEATS_VIEWS = auto()
    TRAINS_ON_WINDOWS = auto()
    REPLACES_HEAD = auto()
    OPTIMISES_AT_SERVER = auto()
    RANKS_UPDATES = auto()
    ROUTES_TARGETS = auto()
    USES_UNLABELLED = auto()
    IGNORES_LABELS = auto()
    LEARNS_NEW_CLASSES = auto()
    PERSONALISES = auto()
    ADAPTS = auto()
    TUNES_ENCODER = auto()
    ORDERS_ROUND = auto()
    SOLVES_HEAD = auto()


class MethodOptions(Options):
    """A method's options, and its declarations. The docstring's first line is its summary."""

    source: ClassVar[str] = ""
    order: ClassVar[int] = 50
    """Methods with a lower number act first."""
    min_sites: ClassVar[int] = 1
    task_needs: ClassVar[tuple[Need, ...]] = ()
    needs_whole_step: ClassVar[bool] = True
    """It has a part in a training step, beyond changing the batch's images."""
    acts_at_sites: ClassVar[bool] = True
    """Sites must know of it. Only plug-ins say no, so that no site need install them."""
    implies: ClassVar[dict[str, Any]] = {}
    """Settings that the method needs, which apply unless the recipe or the user gives others."""
    neutral: ClassVar[dict[str, Any] | None] = None
    """Options at which the weights are FedAvg's. Empty: always so. None: it has no strength."""

    @classmethod
    def summary(cls) -> str:
        """Return what the method does, in a line."""
        return (cls.__doc__ or "").split("\n")[0]

    def module_name(self) -> str:
        """Return the name of the modules that hold the method's halves."""
        return type(self).__module__.rpartition(".")[2]

    def provides(self) -> set[Trait]:
        """Return what the method does, with these options."""
        return set()

    def needs(self) -> set[Need]:
        """Return what the method needs of the task, with these options."""
        restyles = Trait.CHANGES_PIXELS in self.provides()
        return {*self.task_needs, *([Need.RESTYLING] if restyles else [])}

    def unmet_by(self, task: TaskOptions) -> set[Need]:
        """Return those of the needs that keep the method from a task."""
        return self.needs() - task.meets()

    def sends(self) -> tuple[ChannelSpec, ...]:
        """Return the channels that the method adds to a site's replies."""
        return ()

    def privatises(self, config: "Config") -> tuple[str, ...]:
        """Return the channels that the method makes differentially private."""
        return ()

    def planned_releases(self, config: "Config") -> list["Mechanism"]:
        """Return what the method will charge to a site's budget over the whole run."""
        return []

    def metrics_noise(self, config: "Config") -> float:
        """Return the standard deviation that the method adds to each count behind a metric."""
        return 0.0

    def trainings(self) -> int:
        """Return how many models the method has the sites train in each round."""
        return 1

    def members(self, config: "Config") -> dict[str, "Config"]:
        """Return the config of each model that is trained apart, by its weights' prefix."""
        return {}

    def change_model(self, inner: Callable[[], "Network"]) -> "Network":
        """Return a new model. `inner()` makes one as the earlier methods leave it."""
        return inner()

    def take_round(self, round: "Round") -> None:
        """Take the model through one round. Only a method that `ORDERS_ROUND` is asked."""
        round.train_sites()

    def restarts_optimiser(self, config: "Config", round_number: int) -> bool:
        """Say whether the objective changes so much in a round that momentum is best dropped."""
        return False

    def conflicts(self) -> dict[Trait, str]:
        """Return the traits of others that the method cannot work beside, each with the reason."""
        return {}

    def objections(self, config: "Config") -> Iterator[str]:
        """Yield, with a remedy, each reason why the method is unsound in this run."""
        yield from ()


class Round(Protocol):
    """What a workflow commands."""

    number: int
    """Counted from 1."""
    rounds: int
    state: dict[str, "Tensor"]
    """The workflow's own. It lasts from round to round, and is checkpointed."""

    @property
    def sites(self) -> Sequence[Participant]:
        """The sites that `round.selection` invites, in order of name."""

    def train_sites(self, sites: Sequence[Participant] | None = None) -> None:
        """Have these sites, or else all invited, train the model, and aggregate. Once for each."""

    def train_at_server(self, epochs: int = 1) -> None:
        """Train the model on the server's own images."""

    def model(self) -> "nn.Module":
        """Return a copy of the model as it is now."""

    def use(self, model: "nn.Module") -> None:
        """Go on with the weights of such a copy."""


def method_options_type(name: str) -> type[MethodOptions]:
    """Return the options of the method of that name."""
    part = load_part(METHODS, name, "method")
    return part if isinstance(part, type) else classes_in(part.__name__, MethodOptions)[-1]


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
    effort: Literal["auto", "standard", "thorough"] = Field(
        default="auto",
        description="How long a planned run may take. `thorough` also tunes the encoder, and "
        "`auto` is that where every site has a GPU.",
    )
    plan_around: list[str] | None = Field(
        default=None,
        description="The overrides that a plan must keep, which are filled in for you. null: the "
        "config is not to be planned.",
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
        le=1024,
        description="The most processes that train simulated sites at once. Unset: one for every "
        "`threads` cores, as far as memory allows.",
    )
    ray_address: str | None = Field(
        default=None,
        min_length=1,
        description="HOST:PORT of a Ray cluster to simulate on, with `engine=flower`. Unset: here.",
    )
    threads: PositiveInt = Field(
        default=1, le=256, description="CPU threads that a site computes with."
    )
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
    decision: DecisionOptions = DecisionOptions()
    report: ReportOptions = ReportOptions()
    task_options: TaskOptions = Field(
        default_factory=lambda: task_options_type("classification")(), exclude=True
    )
    methods: dict[str, MethodOptions] = Field(default={}, exclude=True)

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Self:
        """Validate a config as users see it: `methods` lists names, each a key for its options.

        Its plug-ins must have been loaded, as `plugins.loading.config_with_plugins` does.
        """
        known_methods, known_tasks = part_names(METHODS), task_names()
        task = document.get("task", "classification")
        own_keys = cls.model_fields.keys() - {"task_options"}
        reject_unknown_keys(document, [*own_keys, *known_methods, *known_tasks])
        for name in sorted(document.keys() & set(known_tasks) - {task}):
            raise InputError(
                f"Options are set for {name}, and this run has task={task}. "
                f"Set task={name}, or remove them."
            )
        task_options = validate(task_options_type(task), document.get(task, {}), prefix=task)
        methods = {
            name: validate(method_options_type(name), document.get(name, {}), prefix=name)
            for name in document.get("methods", [])
        }
        for name in sorted(document.keys() & set(known_methods) - methods.keys()):
            raise InputError(
                f"Options are set for {name}, which this run does not use. "
                f"Add methods=[{name}], or remove them."
            )
        ordered = dict(sorted(methods.items(), key=lambda item: (item[1].order, item[0])))
        rest = {key: value for key, value in document.items() if key not in (*methods, task)}
        config = validate(cls, {**rest, "task_options": task_options, "methods": ordered})
        private = {Trait.TRAINS_PRIVATELY, Trait.NOISES_STATISTICS}
        is_private = any(method.provides() & private for method in methods.values())
        return config.without_near_duplicates() if is_private else config

    def without_near_duplicates(self) -> Self:
        """Return the config under which no image moves a similar one, as every epsilon assumes."""
        data = self.data.model_copy(update={"near_duplicates": False})
        return self.model_copy(update={"data": data})

    def to_document(self) -> dict[str, Any]:
        """Return the config as plain JSON values, with every default filled in."""
        methods = {name: method.model_dump(mode="json") for name, method in self.methods.items()}
        task = {self.task: own} if (own := self.task_options.model_dump(mode="json")) else {}
        return {**self.model_dump(mode="json"), **task, "methods": list(methods), **methods}

    @cached_property
    def input_spec(self) -> InputSpec:
        """What the run's model takes."""
        return self.task_options.input_spec(self.data)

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
            *map(added_parts(METHODS).get, methods),
            added_parts(TASKS).get(self.task),
            added_parts(BACKBONES).get(self.model.backbone_name),
        }
        changes = {
            "data": self.data.for_sites(),
            "model": self.model.for_sites(),
            "methods": methods,
            "plan_around": self.plan_around and [],
            "plugins": [name for name in map(plugin_name, self.plugins) if name in used],
        }
        if self.round.selection in added_parts(SELECTORS):
            changes["round"] = self.round.model_copy(update={"selection": "all", "sites": None})
        return self.for_deployment().model_copy(update=changes)

    @property
    def data_seed(self) -> int:
        """What decides the assignment of images to sites, and which of them a cap keeps."""
        return self.seed if self.data.seed is None else self.data.seed

    @property
    def caches_features(self) -> bool:
        """Whether sites train on features that they compute once for each image."""
        is_tuned = self.providers(Trait.TUNES_ENCODER)
        return self.model.is_frozen and not (is_tuned or self.caches_maps)

    @property
    def caches_maps(self) -> bool:
        """Whether sites train a decoder on maps that they compute once for each view."""
        return self.model.is_frozen and self.model.backbone is not None

    def training_rounds(self) -> int:
        """Return how often a site may be asked to train, over all of the run's models."""
        return self.rounds * math.prod(method.trainings() for method in self.methods.values())

    def providers(self, trait: Trait) -> list[str]:
        """Return the names of the run's methods that have a trait."""
        return [name for name, traits in self.declarations[0].items() if trait in traits]

    def channels(self) -> Mapping[str, ChannelSpec]:
        """Return every channel that a site may be asked for in this run."""
        return self.declarations[1]

    @cached_property
    def declarations(self) -> tuple[dict[str, set[Trait]], dict[str, ChannelSpec]]:
        """The methods' traits and the run's channels, which every message consults many times."""
        traits = {name: method.provides() for name, method in self.methods.items()}
        specs = [*core_channels(self.task_options, self.report.samples)]
        specs += [spec for method in self.methods.values() for spec in method.sends()]
        if self.plan_around is not None:
            specs += [self.task_options.fingerprint, SURVEY]
        if any(own & {Trait.PERSONALISES, Trait.ADAPTS} for own in traits.values()):
            specs.append(SHARED_METRICS)
        specs += self._of_evidence(set().union(*traits.values()))
        return traits, {spec.name: spec for spec in specs}

    def _of_evidence(self, traits: set[Trait]) -> list[ChannelSpec]:
        """Return the channels that say how the final model does, as far as protections allow."""
        meets = self.task_options.meets()
        if Need.WHOLE_IMAGE not in meets:
            return []
        if Trait.NOISES_STATISTICS in traits:
            return [NOISED_CLASSES] * (Need.LABELS in meets)
        if Trait.MASKS_SUMS in traits:
            by_class = [MASKED_CONFUSION, OWN_BALANCED] * (Need.LABELS in meets)
            return [*by_class, MASKED_CASES, DATA_PROBLEMS]
        return [
            CASE_COUNTS,
            PATIENT_COUNTS,
            *[SUBGROUP_COUNTS] * bool(self.report.by),
            DATA_PROBLEMS,
        ]

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Return a changed copy, which works out its own `declarations`."""
        copy = super().model_copy(update=update, deep=deep)
        vars(copy).pop("declarations", None)
        vars(copy).pop("input_spec", None)
        return copy

    def metrics_noise(self) -> float:
        """Return the standard deviation of the noise on each count behind a site's metrics."""
        return sum(method.metrics_noise(self) for method in self.methods.values())

    def planned_releases(self) -> list[Mechanism]:
        """Return what the run will charge to a site, or raise InputError if no noise can do."""
        return [each for method in self.methods.values() for each in method.planned_releases(self)]

    def holds_full_model(self, level: int) -> bool:
        """Say whether a site of this level is ever sent the full model."""
        return level == FULL_LEVEL or not self.providers(Trait.WITHHOLDS_FULL_MODEL)
