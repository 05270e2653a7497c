"""Trains the further models of `refits`, and scores them."""

from collections.abc import Callable, Iterable
from typing import Any, cast

from scipy import stats

from client_app.context import ClientMethod, client_methods, require_wide_update
from fedwild.config.schema import Trait
from fedwild.data.domain import CachedExamples, first
from fedwild.errors import Refusal
from fedwild.messages.wire import Payload, scalars, weights_of
from fedwild.methods.refits import ALONE_STEP, SCORE_STEP, TRAIN_STEP, RefitsOptions
from fedwild.training.comparison import compared
from fedwild.training.task import metric_state_of
from fedwild.training.trainer import Trainer
from models.network import Network

MOST_SCORED = 200


class RefitsClient(ClientMethod[RefitsOptions]):
    """Answers three steps. Of the run's other methods, only the augmentations take part."""

    acts_in_training = False

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {ALONE_STEP: self._alone, TRAIN_STEP: self._train, SCORE_STEP: self._score}

    def _alone(self) -> Payload:
        context, rounds = self.context, self.context.config.rounds
        if not len(test := context.images("test")):
            return {}
        shared, context.weights = context.model(), context.inbox["start"]
        alone = self._trained(range(1, rounds + 1), rounds)
        found = compared(context.task, (alone, shared), test, cast(CachedExamples, test).units())
        if found is None:
            return {}
        reach = found.error * stats.t.ppf(0.975, found.groups - 1)
        return {"alone": scalars(alone=found.before, joined=found.after, reach=reach)}

    def _train(self) -> Payload:
        context, arguments = self.context, self.context.request.arguments
        if context.config.providers(Trait.MASKS_SUMS):
            raise Refusal("Under secure sums, its updates leave only masked.")
        model = self._trained([int(arguments["round"])], int(arguments["rounds"]))
        return {"left_out_weights": weights_of(model)}

    def _score(self) -> Payload:
        context, task = self.context, self.context.task
        images = first(context.images("train"), max(MOST_SCORED, context.min_images))
        value = task.metrics(metric_state_of(context.model(), task, images))[task.headline]
        return {} if value is None else {"left_out_score": scalars(value=value, images=len(images))}

    def _trained(self, numbers: Iterable[int], rounds: int) -> Network:
        context, train, model = self.context, self.context.config.train, self.context.model()
        if not context.config.model.suits(level := context.site.policy.device.level):
            raise Refusal(f"Its device budget is level {level}.")
        hooks = [each for each in client_methods(context) if _augments(each)]
        for number in numbers:
            lr, order = train.lr_in(number, rounds), context.generator("refits", number)
            images = context.examples("train")
            trainer = Trainer(model, context.task, images, train, lr, order, context.device, hooks)
            trainer.fit()
            require_wide_update(context, trainer)
        return model


def _augments(method: ClientMethod[Any]) -> bool:
    options = method.options
    return Trait.CHANGES_PIXELS in options.provides() and not options.needs_whole_step
