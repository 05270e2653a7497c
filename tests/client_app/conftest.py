"""One method at one site, set up as for training, so that its penalty can be read."""

from dataclasses import dataclass

import pytest
import torch

from client_app.context import SiteContext, client_methods
from client_app.site import SimulatedSite
from fedwild.messages.protocol import Request
from fedwild.messages.wire import weights_of
from fedwild.model_spec import ModelSpec
from fedwild.planning.compose import compose_config
from fedwild.training.trainer import Stepper, Trainer


@dataclass
class Bench:
    part: object
    trainer: Trainer

    @property
    def model(self):
        return self.trainer.model

    def batch(self, count=12):
        return self.trainer.batch(torch.arange(count) * 3)

    def penalty(self, batch):
        return self.trainer.terms(batch)[1][0]


@pytest.fixture
def bench(small_overrides, tmp_path):
    def bench(name, *overrides, inbox=None, round_number=2, seed=0, site="dusk-0"):
        plain = ("recipe=fedavg", "without=[mahalanobis,calibration]", f"sites.state={tmp_path}")
        config = compose_config(small_overrides(*plain, f"methods=[{name}]", *overrides))
        request = Request(
            run="0" * 32,
            round=round_number,
            step="train",
            config={},
            site=site,
            classes=["across", "checks", "down"],
            count=36,
        )
        weights = weights_of(ModelSpec.of(config, 3).initialised(seed))
        context = SiteContext(
            request, {"weights": weights, **(inbox or {})}, SimulatedSite(request, config)
        )
        [part] = client_methods(context)
        trainer = Trainer(
            context.model(),
            context.task,
            context.examples("train"),
            config.train,
            0.05,
            torch.Generator(),
            context.device,
            [part],
            part.stepper() or Stepper(),
        )
        part.set_up(trainer)
        trainer.attach()
        return Bench(part, trainer)

    return bench
