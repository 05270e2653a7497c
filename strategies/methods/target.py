"""TARGET at the server (Zhang et al., 2023): made images, with the old model's answers on them."""

import math
from itertools import islice

import torch
from fedwild.model_spec import ModelSpec

from fedwild.methods.target import TARGETOptions
from fedwild.participant import Participant
from fedwild.payload import Channel, Payload
from fedwild.seeding import derive_seed, seeded_initialisation
from strategies.contracts import Federation, Stage
from strategies.curriculum import Curriculum
from strategies.inversion import BATCH_SIZE, made_images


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
        made = made_images(teacher, student, classes, model_spec.image_size, self._options)
        pixels = (torch.cat(list(islice(made, math.ceil(count / BATCH_SIZE)))) * 255).round()[
            :count
        ]
        logits = torch.cat([teacher(each / 255).outputs for each in pixels.split(BATCH_SIZE)])
        return {"pixels": pixels.to(torch.uint8), "logits": logits, "is_old": is_old}


def stages(options: TARGETOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [Rehearsal(options, seed)]
