"""One request with all that is needed to answer it, and the base class of methods, which get it."""

import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from client_app.encoding import feature_cache
from client_app.site import Site
from fedwild.config.schema import Config, MethodOptions, Trait
from fedwild.config.sections import ResolvedEncoder
from fedwild.data.contract import Examples, Split
from fedwild.data.domain import first
from fedwild.discovery import classes_in, part_names
from fedwild.encoders import store
from fedwild.encoders.features import EncodedExamples
from fedwild.encoders.patch_maps import remember_maps
from fedwild.errors import InputError, Refusal
from fedwild.machine import peak_memory_mb, prepare_device, reuse_freed_memory, usable_cores
from fedwild.messages import wire
from fedwild.messages.protocol import Request
from fedwild.messages.wire import (
    Channel,
    Payload,
    pack_json,
    scalars,
    stamp_of,
    unpack_json,
)
from fedwild.model_spec import ModelSpec
from fedwild.privacy.accounting import Mechanism
from fedwild.privacy.ledger import Ledger
from fedwild.privacy.noise import Noise
from fedwild.seeding import generator_for
from fedwild.storage import write_atomically
from fedwild.training.task import (
    Answers,
    infer,
    load_task,
    metric_state_of,
)
from fedwild.training.trainer import Hooks, Stepper, Trainer
from fedwild.trust.guard import STAMPS
from fedwild.trust.readings import Probe
from models.network import Network


class Memory:
    """A file for this round, and one for the last round before it in which the site trained."""

    def __init__(self, folder: Path, round_number: int) -> None:
        self._folder, self._round = folder, round_number
        kept = [int(path.name) for path in folder.glob("[0-9]*")]
        self._earlier = sorted(number for number in kept if number < round_number)

    @property
    def last_round(self) -> int | None:
        """The round that `recall` is from."""
        return self._earlier[-1] if self._earlier else None

    def recall(self) -> Payload:
        """Return what was kept in that round, which is nothing if there was none."""
        if self.last_round is None:
            return {}
        return wire.decode((self._folder / str(self.last_round)).read_bytes())

    def keep(self, payload: Payload) -> None:
        """Keep something for later rounds."""
        self._folder.mkdir(exist_ok=True)
        write_atomically(self._folder / str(self._round), wire.encode(payload), mode=0o600)
        for number in self._earlier[:-1]:
            (self._folder / str(number)).unlink(missing_ok=True)


def with_usage(config: Config, train: Callable[[], Payload]) -> Payload:
    """Return the reply that `train` makes, with the CPU time and memory that it took."""
    # CPU time shows how many images were sampled, which DP-SGD's accounting takes to be secret.
    if config.providers(Trait.TRAINS_PRIVATELY):
        return train()
    started = time.process_time()
    reply = train()
    usage = scalars(cpu_seconds=time.process_time() - started, peak_memory_mb=peak_memory_mb())
    return reply | {"usage": usage}


def receive_encoder(encoder: ResolvedEncoder, inbox: Payload, cache: Path) -> Payload:
    """Keep the encoder that the server sent. The reply is empty."""
    content = inbox["encoder"]["file"].numpy().tobytes()
    if store.digest_of(content) != encoder.digest:
        raise Refusal("The encoder that it was sent is not the run's.")
    store.put(content, cache)
    return {}


LARGEST_HIDING_EPSILON = 10


@dataclass
class SiteContext:
    """The request, the tensors that came with it, and the site's means to answer."""

    request: Request
    inbox: Payload
    site: Site

    def __post_init__(self) -> None:
        self.config: Config = self.site.config
        self.task = load_task(self.config, self.request.classes)
        self.model_spec = ModelSpec.of(self.config, len(self.request.classes), self.site.cache)
        self.weights = self.inbox.get("weights", {})
        """Those that were sent, until a method adopts others."""
        own = self.site.policy.device
        choice = self.config.device if own.use == "auto" else own.use
        try:
            self.device = prepare_device(choice, own.threads or self.config.threads)
        except InputError:
            raise Refusal(
                "It cannot use the GPU that its policy names. See `fedwild doctor`."
            ) from None
        reuse_freed_memory()
        self._splits: dict[Split, Examples] = {}

    @cached_property
    def ledger(self) -> Ledger:
        """The privacy budget of the data set in use."""
        policy = self.site.policy
        return Ledger(
            policy.state,
            self.config.data.name,
            budget=policy.privacy.budget,
            delta=policy.privacy.delta,
            simulated=self.site.is_simulated,
        )

    @property
    def work_dir(self) -> Path:
        """A folder for what the site remembers during this run alone."""
        folder = self.site.policy.state / "work" / self.request.run / str(self.config.seed)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def forget_run(self) -> None:
        """Remove what the site kept for this run."""
        shutil.rmtree(self.work_dir.parent, ignore_errors=True)

    def generator(self, *purpose: str | int) -> torch.Generator:
        """Return randomness for this site and round, which no other purpose disturbs."""
        seed = self.config.seed
        if self.config.providers(Trait.TRAINS_PRIVATELY):
            # With known draws, one added image would shift every later image's augmentation.
            seed = int(self.noise("seed").uniform(1)[0] * 2**53)
        turn = [self.request.turn] if self.request.turn else []
        return generator_for(seed, self.site.policy.name, self.request.round, *turn, *purpose)

    def noise(self, purpose: str) -> Noise:
        """Return privacy noise for this request."""
        return self.site.noise(self.request, self.stamps, purpose)

    @cached_property
    def stamps(self) -> dict[str, str]:
        """A digest of each channel that came with the request."""
        return {name: stamp_of(channel) for name, channel in self.inbox.items()}

    @property
    def min_images(self) -> int:
        """The fewest images that anything but a metric's count may be computed from."""
        return self.site.policy.min_images

    def all_images(self, split: Split) -> Examples:
        """Return a split however small it is: for metrics, and for what stays at the site."""
        if split == "train" and self.config.providers(Trait.IGNORES_LABELS):
            return self.site.data.without_labels()
        if split not in self._splits:
            self._splits[split] = self.site.data.examples(split, self.request.classes)
        return self._splits[split]

    def images(self, split: Split) -> Examples:
        """Return a split, labelled by the federation's class list; nothing if it is too small."""
        images = self.all_images(split)
        return images if len(images) >= self.min_images else first(images, 0)

    def examples(self, split: Split) -> Examples:
        """Return the same as the model takes them: a frozen encoder's features, or pixels."""
        return self.as_inputs(self.images(split))

    @property
    def lends_validation(self) -> bool:
        """Whether the validation images must join the calibration images, which are too few."""
        return "calibration" in self.config.methods and not len(self.images("calibration"))

    def enough(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return some chosen rows of a split, or none of them if they are too few."""
        return rows if len(rows) >= self.min_images else rows[:0]

    def in_large_groups(self, groups: Tensor) -> Tensor:
        """Say which images share their group, such as a class, with enough others to be summed."""
        return torch.bincount(groups)[groups] >= self.min_images

    def require_real_noise(self, epsilon: float) -> None:
        """Refuse a release by class whose noise is too slight to stand in for `min_images`."""
        labels = torch.from_numpy(self.all_images("train").labels)
        if epsilon > LARGEST_HIDING_EPSILON and not self.in_large_groups(labels).all():
            raise Refusal(
                f"An epsilon above {LARGEST_HIDING_EPSILON} would not hide a class with fewer "
                "images than its policy's min_images. Lower it."
            )

    def as_inputs(self, images: Examples) -> Examples:
        """Return any of the site's images as the model takes them."""
        return self.encoded(images) if self.config.caches_features else images

    def encoded(self, images: Examples) -> EncodedExamples:
        """Return images with the features of the run's frozen encoder, before any tuning."""
        encoder = self.config.model.frozen_encoder
        assert encoder is not None
        shares = max(1, usable_cores() // self.config.threads)
        threads = 1 if self.site.policy.device.threads else self.config.workers or shares
        cache = feature_cache(encoder, self.model_spec, self.site.cache, self.device, threads)
        return EncodedExamples(images, cache)

    def memory(self, name: str) -> Memory:
        """Return what a method keeps at this site from round to round."""
        is_after_training = self.request.step == "evaluate"
        return Memory(self.work_dir / name, self.request.round + is_after_training)

    def model(self) -> Network:
        """Return a new model with the `weights`."""
        model = self.model_spec.loaded(self.weights, self.device)
        if self.config.caches_maps:
            remember_maps(model, self.config.model, self.site.cache)
        return model

    def received_guard(self) -> Payload:
        """Return the detectors and thresholds that came with the weights, and their stamps."""
        names = (STAMPS, *self.inbox.get(STAMPS, ()))
        return {name: self.inbox[name] for name in names if name in self.inbox}

    def training_answers(self) -> Answers:
        """Return the frozen model's answers on the training images, which the site keeps.

        The request's `stamp` names the weights, so that only the first request need carry them.
        """
        path = self.work_dir / "latents"
        key = [self.request.arguments["stamp"], self.site.data.fingerprint]
        kept = wire.decode(path.read_bytes()) if path.exists() else None
        if kept and unpack_json(kept["key"]) == key:
            return Answers(**kept["answers"])
        if "weights" not in self.inbox or stamp_of(self.inbox["weights"]) != key[0]:
            raise Refusal("It does not have the model that this step is about.")
        answers = infer(self.model(), self.task, self.examples("train"))
        content = wire.encode({"key": pack_json(key), "answers": answers._asdict()})
        write_atomically(path, content, mode=0o600)
        return answers


def sendable_metric_state(context: SiteContext, model: Network, split: Split) -> Channel:
    """Return the state of the model's metrics on a split, as it may leave."""
    images = context.all_images(split)
    metric_state = metric_state_of(model, context.task, context.as_inputs(images))
    return context.task.sendable(metric_state, len(images), context.min_images)


def require_wide_update(context: SiteContext, trainer: Trainer) -> None:
    """Refuse an update that so few images made that they could be read from it."""
    train, stepped_on = context.config.train, len(trainer.stepped_on)
    if context.config.providers(Trait.TRAINS_PRIVATELY):
        # The size of a Poisson sample is secret, so the plan is judged in its place.
        stepped_on = train.epochs * train.batch_size * (train.max_steps or context.min_images)
    if 0 < stepped_on < context.min_images:
        raise Refusal(
            f"Its update would come from fewer than {context.min_images} images, which is its "
            "policy's min_images. Raise train.max_steps or train.batch_size."
        )


OptionsType = TypeVar("OptionsType", bound=MethodOptions)


class Cost(NamedTuple):
    """A DP release within a reply."""

    mechanism: Mechanism
    channels: tuple[str, ...]
    """The channels that it makes differentially private."""
    part: str = ""
    """Tells apart a step's several releases in a round, so that each is kept for a retry."""


class ClientMethod(Hooks, Generic[OptionsType]):
    """A method at a site, for one request: training hooks, steps of its own, and protection."""

    acts_in_training: ClassVar[bool] = True
    """If not, it only answers steps of its own, and a round need not load it."""

    def __init__(self, options: OptionsType, context: SiteContext) -> None:
        self.options = options
        self.context = context

    @cached_property
    def generator(self) -> torch.Generator:
        """The method's own randomness, for this site and round."""
        return self.context.generator(self.options.module_name())

    def steps(self) -> dict[str, Callable[[], Payload]]:
        """Return the answers to steps that the method at the server asks for."""
        return {}

    def train_instead(self) -> Payload | None:
        """Return the reply to `train`, if the method does not train the whole model here."""
        return None

    def adopt(self, weights: Channel) -> Channel:
        """Return the weights that the site goes on from, given those that it was sent."""
        return weights

    def withhold(self, trainer: Trainer, weights: Channel) -> Channel:
        """Return the trained weights as they are to leave, without what stays at the site."""
        return weights

    def personalise(self, model: Network) -> None:
        """Fit the finished model to the site's own training images."""

    def fit_guard(self, probe: Probe, guard: Payload) -> Payload:
        """Return the method's part of a personal model's guard, from the site's images alone."""
        return {}

    def stepper(self) -> Stepper | None:
        """Return a replacement for the training step."""
        return None

    def cost(self) -> Cost | None:
        """Return what the method will charge for this reply, before the reply is made."""
        return None

    def protect(self, reply: Payload) -> Payload:
        """Return the reply with noise added. A retry resends the result."""
        return reply

    def conceal(self, reply: Payload) -> tuple[Payload, set[str]]:
        """Return the reply as it is to travel, and the names of the channels now masked."""
        return reply, set()


def client_methods(context: SiteContext) -> list[ClientMethod[Any]]:
    """Return the run's methods that have a part in the request, in their order."""
    return [
        kind(options, context)
        for options in context.config.methods.values()
        for kind in _client_types(options.module_name())
        if kind.acts_in_training or context.request.step != "train"
    ]


@cache
def _client_types(module: str) -> list[type[ClientMethod[Any]]]:
    package = "client_app.methods"
    return (
        [classes_in(f"{package}.{module}", ClientMethod)[-1]]
        if module in part_names(package)
        else []
    )
