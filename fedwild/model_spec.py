"""Makes a run's model, at full size or at whatever size its weights have."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Self, cast

import torch

from fedwild.config.schema import Config, MethodOptions, Need, TaskOptions
from fedwild.config.sections import PRETRAINED, ModelOptions
from fedwild.data.options import InputSpec
from fedwild.discovery import BACKBONES, added_parts, load_part, part_names
from fedwild.encoders.backbones import backbone_of
from fedwild.errors import InputError
from fedwild.levels import FULL_LEVEL, PRUNING_RATIOS
from fedwild.messages.wire import Channel
from fedwild.seeding import seeded_initialisation
from fedwild.training.task import task_type
from models.channel_groups import plan_channels
from models.halves import Front, block_ends
from models.network import Backbone, BackboneShape, Network, Parts, twin_of
from models.pruning import ChannelPlan, inner_plan, load_resized, narrow_model, unprunable_share

MOST_UNPRUNABLE = 0.22
"""About what the weakest level keeps."""
_OWN_BACKBONES = {PRETRAINED, *part_names(BACKBONES)} - added_parts(BACKBONES).keys()


@dataclass(frozen=True)
class ModelSpec:
    """All that decides a model's architecture."""

    task: TaskOptions
    options: ModelOptions
    input: InputSpec
    classes: int
    methods: tuple[tuple[str, MethodOptions], ...] = ()
    """Those of the run's methods that change the architecture."""
    cache: Path | None = field(default=None, compare=False)
    """Where a pretrained encoder is kept, if not in the user's cache."""

    @classmethod
    def of(cls, config: Config, classes: int, cache: Path | None = None) -> Self:
        """Return the model spec of a run with this many classes."""
        methods = tuple(
            (name, method)
            for name, method in config.methods.items()
            if type(method).change_model is not MethodOptions.change_model
        )
        return cls(config.task_options, config.model, config.input_spec, classes, methods, cache)

    @property
    def image_size(self) -> int:
        """The side of the grid on which the model computes."""
        return self.input.side

    @property
    def labels(self) -> int:
        """How many labels a whole image can have: 1 if the task gives it none."""
        return self.classes if Need.LABELS in self.task.meets() else 1

    def initialised(self, seed: int) -> Network:
        """Return the full model that training starts from, on the CPU."""
        with seeded_initialisation(seed, "model"):
            model = self._build(pretrained=True)
        return self._at_level(model)

    def stand_in(self) -> Network:
        """Return a full model whose weights mean nothing, and so need no file."""
        with seeded_initialisation(0, "model"):
            model = self._build()
        return self._at_level(model)

    def skeleton(self) -> Network:
        """Return the full model's structure, which takes no memory."""
        # Others' modules hold real tensors, and may refer to themselves in ways that a twin misses.
        is_foreign = self.options.backbone_name not in _OWN_BACKBONES
        is_tuned = self.options.backbone_name == PRETRAINED and not self.options.frozen
        if is_tuned and self.options.level != FULL_LEVEL:
            return self.stand_in()  # Narrowing ranks the encoder's channels.
        return self._on_meta() if is_foreign or is_tuned else twin_of(_skeleton(self, self.cache))

    def loaded(self, weights: Channel, device: torch.device) -> Network:
        """Return a model with a copy of these weights, full or pruned."""
        model = self.skeleton()
        load_resized(model, weights, device)
        return model

    def front(self, blocks: int) -> Front:
        """Return the skeleton of the backbone's first blocks."""
        model = self.skeleton()
        if blocks > len(ends := block_ends(model)):
            remedy = "Lower the cut." if ends else "Choose a model such as small_cnn or resnet18."
            raise InputError(
                f"model={self.options.name} has {len(ends)} blocks to cut at. {remedy}"
            )
        return Front(model, ends[blocks - 1])

    def plan(self) -> ChannelPlan:
        """Return the model's channel groups."""
        return inner_plan(_plan(self)) if self.options.prunes == "inner" else _plan(self)

    def backbone(self, *, pretrained: bool = False) -> Backbone:
        """Return a new backbone."""
        options = self.options
        if options.backbone_name == PRETRAINED:
            return backbone_of(options, self.cache, pretrained=pretrained)
        if self.input.is_volume:
            own = load_part("models.architectures", options.name, "model")
            return cast(Backbone, own.backbone(self._shape, self.input.shape, self.input.spacing))
        module = load_part(BACKBONES, options.backbone_name, "model")
        as_written = options.keeps_own_norm and options.backbone_name in added_parts(BACKBONES)
        shape = replace(self._shape, norm="batch") if as_written else self._shape
        backbone: Backbone = module.build(shape)
        return backbone

    @property
    def _shape(self) -> BackboneShape:
        return BackboneShape(
            self.options.width, self.options.norm, self.image_size, self.input.channels
        )

    def _on_meta(self) -> Network:
        task_type(self.task)  # Imported on the meta device, its modules' constants would be empty.
        with torch.device("meta"):
            model = self._build()
        return self._at_level(model)

    def _at_level(self, model: Network) -> Network:
        if self.options.level != FULL_LEVEL:
            full = replace(self, options=self.options.model_copy(update={"level": FULL_LEVEL}))
            narrow_model(
                model,
                full.plan(),
                PRUNING_RATIOS[self.options.level],
                self.image_size,
                self.input.channels,
            )
        return model

    def _build(self, *, pretrained: bool = False) -> Network:
        def plain() -> Network:
            backbone, options = self.backbone(pretrained=pretrained), self.options
            parts = Parts(backbone, self._shape, options.neck, options.tile)
            return task_type(self.task).build_model(
                self.task, self.options.name, parts, self.classes
            )

        build: Callable[[], Network] = plain
        for _, method in self.methods:
            build = partial(method.change_model, build)
        return build()


@lru_cache(maxsize=4)
def _skeleton(model_spec: ModelSpec, cache: Path | None) -> Network:
    return model_spec._on_meta()


@lru_cache(maxsize=4)
def _plan(model_spec: ModelSpec) -> ChannelPlan:
    size = model_spec.image_size, model_spec.input.channels
    if encoder := model_spec.options.resolved:
        plan = plan_channels(model_spec.stand_in(), *size)
        if (share := unprunable_share(plan)) > MOST_UNPRUNABLE:
            raise InputError(
                f"{encoder.architecture} cannot be pruned to a weak device's size: {share:.0%} of "
                "its weights are in layers of fixed width. Add without=[dapperfl], or choose "
                "another model.encoder."
            )
        return plan
    if model_spec.options.backbone_name not in added_parts(BACKBONES):
        return plan_channels(model_spec.stand_in(), *size)
    try:
        plan = plan_channels(model := model_spec.stand_in(), *size)
        narrow_model(model, plan, max(PRUNING_RATIOS.values()), *size)
    except (RuntimeError, ValueError, IndexError, KeyError, TypeError):
        raise InputError(
            f"model={model_spec.options.backbone_name} cannot be pruned: that takes plain "
            "convolutions, and a global pool before any linear layer. Add without=[dapperfl], or "
            "use recipe=fedavg."
        ) from None
    return plan
