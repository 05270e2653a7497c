"""Supervised split learning at a site."""

from itertools import chain, islice
from typing import TypeVar

import torch
from torch import Tensor

from client_app.context import ClientMethod, Memory, client_methods
from fedwild.errors import Refusal
from fedwild.messages.wire import Channel, Payload, weights_of
from fedwild.methods import SplitLearningOptions
from fedwild.methods.split import SplitFedOptions
from fedwild.seeding import generator_for
from fedwild.training.task import Batch
from fedwild.training.trainer import clipped_step, epoch_batches, torch_optimizer_for
from models.halves import Front
from models.pruning import load_resized

OptionsType = TypeVar("OptionsType", bound=SplitLearningOptions)


class SplitLearningClient(ClientMethod[OptionsType]):
    """The front, its optimiser and the batch under way wait in the site's state folder.

    The site never builds more of the model than its front.
    """

    def beside_activations(self, batch: Batch) -> Payload:
        """Return what else the server needs of a batch."""
        return {}

    def train_instead(self) -> Payload:
        context, turn = self.context, self.context.request.turn
        memory = Memory(context.work_dir / "split", turn)
        if turn and memory.last_round != turn - 1:
            raise Refusal("It does not have the step that these gradients are for.")
        kept = memory.recall() if turn else {"front": context.weights, "optimiser": {}}
        front = context.model_spec.front(self.options.cut)
        load_resized(front, kept["front"], context.device)
        moments = self._descend(front, kept) if turn else {}
        weights = weights_of(front)
        if (batch := self._batch()) is None:
            return {"weights": weights}
        memory.keep({"front": weights, "optimiser": moments, "batch": {"images": batch.images}})
        with torch.no_grad():
            return {
                "activations": {"values": front(batch.images)},
                **self.beside_activations(batch),
            }

    def _descend(self, front: Front, kept: Payload) -> Channel:
        """Repeat the last message's forward pass, take its step, and return the new moments."""
        context, train = self.context, self.context.config.train
        named = dict(front.named_parameters())
        lr = train.lr_in(context.request.round, context.config.rounds)
        optimizer = torch_optimizer_for(named.values(), train, lr)
        for key, moment in kept["optimiser"].items():
            name, kind = key.split(":")
            optimizer.state[named[name]][kind] = moment.to(context.device if moment.ndim else "cpu")
        activations = front(kept["batch"]["images"].to(context.device))
        activations.backward(context.inbox["gradients"]["values"].to(context.device))
        clipped_step(optimizer, train)
        return {
            f"{name}:{kind}": moment
            for name, parameter in named.items()
            for kind, moment in optimizer.state[parameter].items()
            if isinstance(moment, Tensor)
        }

    def _batch(self) -> Batch | None:
        """Return the batch that unsplit training would take at this step, if there is one."""
        context, config, examples = (
            self.context,
            self.context.config,
            self.context.examples("train"),
        )
        order = generator_for(config.seed, context.site.policy.name, context.request.round, "order")
        epochs = (
            epoch_batches(len(examples), config.train, order) for _ in range(config.train.epochs)
        )
        indices = next(islice(chain.from_iterable(epochs), context.request.turn, None), None)
        if indices is None:
            return None
        batch = context.task.collate(examples, indices, context.device)
        for method in client_methods(context):
            batch = method.transform(batch)
        return batch


class SplitFedClient(SplitLearningClient[SplitFedOptions]):
    """The server takes the loss, and so needs the labels."""

    def beside_activations(self, batch: Batch) -> Payload:
        return {"labels": {"values": batch.labels}}
