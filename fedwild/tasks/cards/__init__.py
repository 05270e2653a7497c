"""A card for each task: its options, its data, its models, and what methods can count on.

A module here defines `Card`. Cards never import torch.
"""

from collections.abc import Iterator
from enum import Enum
from typing import TYPE_CHECKING, ClassVar

from fedwild.discovery import load_part
from fedwild.options import Options

if TYPE_CHECKING:
    from fedwild.config.schema import Config
    from fedwild.data.readers.contract import Reader


class Need(Enum):
    """What a method may need of a task. The value says why it cannot do without."""

    LABELS = "it needs one class for each example"
    IMAGES = "it works on images"
    RESTYLING = "it changes colours, which needs an image whose target does not depend on them"
    PLAIN_LOSS = "it needs a loss that follows from the forward pass on one example alone"
    TARGETS = "it divides several targets among encoders"
    NO_LOSS = "it learns features by a loss of its own, as task=representation does"


class TaskOptions(Options):
    """A task's options, and its declarations."""

    module: ClassVar[str]
    """The module of `fedwild.tasks` that has its model, loss and metrics."""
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

    @classmethod
    def name(cls) -> str:
        """Return the value of `task`."""
        return cls.__module__.rpartition(".")[2]

    def reader(self) -> "Reader":
        """Return what reads the task's data."""
        raise NotImplementedError

    def has_classes(self) -> bool:
        """Say whether the sites name classes, as of objects, pixels or joints."""
        return True

    def meets(self) -> set[Need]:
        """Return the needs of methods that the task meets, with these options."""
        raise NotImplementedError

    def objections(self, config: "Config") -> Iterator[str]:
        """Yield, with a remedy, each reason why the task is unsound in this run."""
        yield from ()


def task_options_type(name: str) -> type[TaskOptions]:
    """Return the card of the task of that name."""
    options: type[TaskOptions] = load_part(__name__, name, "task").Card
    return options
