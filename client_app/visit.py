"""One request, as a site's steps and methods see it."""

import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from fedwild.model_spec import ModelSpec
from numpy.typing import NDArray
from torch import Tensor

from client_app.encoder import feature_cache
from client_app.memory import Memory
from client_app.site import Site
from fedwild import wire
from fedwild.config.schema import Config
from fedwild.data.contract import Examples, Split
from fedwild.data.selected import first
from fedwild.encoders.features import EncodedExamples
from fedwild.errors import Refusal
from fedwild.hardware import prepare_device, reuse_freed_memory
from fedwild.methods import Trait
from fedwild.payload import Payload, pack_json, stamp_of, unpack_json
from fedwild.privacy.ledger import Ledger
from fedwild.privacy.noise import Noise
from fedwild.protocol import Request
from fedwild.seeding import generator_for
from fedwild.storage import write_atomically
from fedwild.tasks.contract import load_task
from fedwild.training.inference import Answers, infer
from models.network import Network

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
        threads = self.site.policy.device.threads or self.config.threads
        self.device = prepare_device(self.config.device, threads)
        reuse_freed_memory()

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
        return self.site.data.examples(split, self.request.classes)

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
        if not (self.config.caches_features and (encoder := self.config.model.frozen_encoder)):
            return images
        cache = feature_cache(encoder, self.model_spec, self.site.cache, self.device)
        return EncodedExamples(images, cache)

    def memory(self, name: str) -> Memory:
        """Return what a method keeps at this site from round to round."""
        is_after_training = self.request.step == "evaluate"
        return Memory(self.work_dir / name, self.request.round + is_after_training)

    def model(self) -> Network:
        """Return a new model with the `weights`."""
        return self.model_spec.loaded(self.weights, self.device)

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
