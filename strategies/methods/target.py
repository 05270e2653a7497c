"""TARGET at the server (Zhang et al., 2023): made images, with the old model's answers on them."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedwild.data.options import InputSpec
from fedwild.messages.protocol import Participant
from fedwild.messages.wire import Channel, Payload
from fedwild.methods.target import TARGETOptions
from fedwild.model_spec import ModelSpec
from fedwild.seeding import derive_seed, seeded_initialisation
from fedwild.training.augmentation import small_warp
from fedwild.training.contrast import divergences
from models.image_generator import NOISE, ImageGenerator
from models.network import Network
from strategies.contracts import Federation, Stage
from strategies.curriculum import Curriculum

BATCH_SIZE = 64
WARM_UP_BATCHES = 4
GENERATOR_LR, NOISE_LR, STUDENT_LR = 0.005, 0.05, 0.05
JITTER = 0.08


def made_images(
    teacher: Network, student: Network, classes: Tensor, spec: InputSpec, options: TARGETOptions
) -> Iterator[Tensor]:
    """Yield batches of images of the teacher's `classes`, for ever. It uses the global generator.

    The student learns from each batch, so that later ones show what it still gets wrong.
    """
    teacher.eval().requires_grad_(False)
    generator = ImageGenerator(spec.side, spec.channels)
    optimizer = torch.optim.Adam(generator.parameters(), GENERATOR_LR, betas=(0.5, 0.999))
    learner = torch.optim.SGD(student.parameters(), STUDENT_LR, momentum=0.9)
    for batch in range(-WARM_UP_BATCHES, options.images):
        noise = torch.randn(BATCH_SIZE, NOISE, requires_grad=True)
        labels, seeker = (
            torch.randint(len(classes), (BATCH_SIZE,)),
            torch.optim.Adam([noise], NOISE_LR),
        )
        for _ in range(options.steps):
            images = generator(noise)
            # An image that fools the teacher only in one exact place teaches nothing.
            moved = small_warp(images, JITTER, torch.default_generator).images(images)
            logits, mismatch = _with_mismatch(teacher, moved)
            loss = functional.cross_entropy(logits[:, classes], labels)
            loss = loss + options.statistics_weight * mismatch
            if options.boundary_weight and batch >= 0:
                guesses = student.eval()(moved).outputs
                loss = loss + options.boundary_weight * _boundary(
                    guesses[:, classes], logits[:, classes]
                )
            for each in (optimizer, seeker):
                each.zero_grad()
            loss.backward(inputs=[noise, *generator.parameters()])
            for each in (optimizer, seeker):
                each.step()
        learner.zero_grad()
        guesses = student.train()(moved.detach()).outputs
        divergences(guesses[:, classes], logits[:, classes].detach()).mean().backward()
        learner.step()
        if batch >= 0:
            yield images.detach()


def _with_mismatch(teacher: Network, images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the logits, and how far the layers' statistics are from those of real images."""
    distances = []

    def measure(layer: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
        variance, mean = torch.var_mean(inputs[0], dim=(0, 2, 3))
        distances.append((mean - layer.running_mean).norm() + (variance - layer.running_var).norm())  # type: ignore[operator]

    with ExitStack() as hooks:
        for layer in teacher.modules():
            if isinstance(layer, nn.BatchNorm2d):
                hooks.enter_context(layer.register_forward_pre_hook(measure))
        logits = teacher(images).outputs
    return logits, sum(distances, logits.new_zeros(()))


def _boundary(student: Tensor, teacher: Tensor) -> Tensor:
    """Lower where the two models agree on the class, and yet differ."""
    agree = student.argmax(dim=1) == teacher.argmax(dim=1)
    return -(divergences(student, teacher) * agree).mean()


class Rehearsal(Stage):
    """At the start of a stage the model is still the old one, and so is the teacher."""

    def __init__(self, options: TARGETOptions, seed: int) -> None:
        super().__init__()
        self._options, self._seed = options, seed

    def prepare(self, federation: Federation, weights: Channel) -> Channel:
        curriculum, number = Curriculum.of(federation), federation.round
        is_old = curriculum.arrivals < curriculum.stage_of(number)
        begins_stage = number == 1 or curriculum.ends_stage(number - 1)
        if begins_stage and is_old.any() and self._options.weight:
            seed = derive_seed(self._seed, "target", number)
            with seeded_initialisation(seed):
                self.state["rehearsal"] = self._made(federation.model_spec, weights, is_old, seed)
        return weights

    def broadcast(self, site: Participant) -> Payload:
        return dict(self.state)

    def _made(
        self, model_spec: ModelSpec, weights: Channel, is_old: torch.Tensor, seed: int
    ) -> Channel:
        teacher, count = model_spec.loaded(weights, torch.device("cpu")), self._options.images
        classes, student = is_old.nonzero().flatten(), model_spec.initialised(seed)
        made = made_images(teacher, student, classes, model_spec.input, self._options)
        pixels = (torch.cat(list(islice(made, math.ceil(count / BATCH_SIZE)))) * 255).round()[
            :count
        ]
        logits = torch.cat([teacher(each / 255).outputs for each in pixels.split(BATCH_SIZE)])
        return {"pixels": pixels.to(torch.uint8), "logits": logits, "is_old": is_old}


def stages(options: TARGETOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [Rehearsal(options, seed)]
