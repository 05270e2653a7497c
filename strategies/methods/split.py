"""Supervised split learning at the server (Thapa et al., 2022)."""

import itertools
from collections.abc import Iterator, Sequence
from typing import ClassVar, cast

import torch
from torch import Tensor
from torch.nn import functional

from fedwild.documents import Notes
from fedwild.messages.protocol import Participant
from fedwild.messages.wire import BadPayload, Channel, Payload, screen_channel, weights_of
from fedwild.methods import SplitLearningOptions
from fedwild.methods.split import SplitFedOptions
from fedwild.model_spec import ModelSpec
from fedwild.seeding import seeded_initialisation
from fedwild.training.trainer import Optimizer, clipped_step, optimizer_for
from models.halves import Front, remove_front
from models.network import Network
from strategies.aggregation import Aggregation, Collect, Dialogue, Replies
from strategies.contracts import Federation, Query, RoundResult, Stage

CPU = torch.device("cpu")


class SplitTraining(Collect):
    """Each step joins one batch of every site. At the end of a round their fronts are averaged.

    A site that fails is left out for the rest of the round.
    """

    views: ClassVar[int] = 1
    """How many rows of activations an image gives."""

    def __init__(self, options: SplitLearningOptions) -> None:
        super().__init__()
        self._cut = options.cut
        self._losses: list[float] = []

    def begin(self, back: Network) -> None:
        """Prepare an attempt at a round."""

    def screen_batch(self, reply: Payload, rows: int) -> None:
        """Raise BadPayload for what is wrong beside a batch's activations."""

    def loss(self, back: Network, activations: list[Tensor], replies: list[Payload]) -> Tensor:
        """Return the mean loss over the sites' batches."""
        raise NotImplementedError

    def before_round(self, federation: Federation) -> None:
        self._config, self._model_spec = federation.config, federation.model_spec
        self._round = federation.round

    def request(
        self,
        exchange: Dialogue,
        aggregation: Aggregation,
        base: Channel,
        sites: Sequence[Participant],
    ) -> tuple[Query, Sequence[Participant]]:
        back, size = self._model_spec.loaded(base, CPU), self._model_spec.image_size
        front = Front(back, len(self._model_spec.front(self._cut).backbone))
        with torch.no_grad():
            blank = torch.zeros(1, self._model_spec.input.channels, size, size)
            self._shape = front.eval()(blank).shape[1:]
        remove_front(back, len(front.backbone))
        self._back = back
        return Query("train", send=Query.to_all({"weights": weights_of(front)})), sites

    def train(
        self,
        exchange: Dialogue,
        aggregation: Aggregation,
        base: Channel,
        sites: Sequence[Participant],
        replies: Replies,
    ) -> RoundResult:
        back = self._back
        with seeded_initialisation(self._config.seed, "split", self._round):
            fronts = dict(self._steps(exchange, back.train(), replies, sites))
        rest = weights_of(back)
        whole = [(s, {"weights": fronts[s.name] | rest}) for s in sites if s.name in fronts]
        return aggregation.fold(base, sites, whole, exchange.reject)

    def observe(self, sites: Sequence[Participant], result: RoundResult) -> Notes:
        return {"server_loss": sum(self._losses) / len(self._losses)} if self._losses else {}

    def _steps(
        self, exchange: Dialogue, back: Network, replies: Replies, sites: Sequence[Participant]
    ) -> Iterator[tuple[str, Channel]]:
        """Yield each site's front, as it runs out of batches."""
        train = self._config.train
        self._losses.clear()
        lr = train.lr_in(self._round, self._config.rounds)
        optimizer = optimizer_for(back.parameters(), train, lr)
        self.begin(back)
        for turn in itertools.count():
            batches = {}
            for site, reply in replies:
                try:
                    if "weights" in reply:
                        yield site.name, reply["weights"]
                    else:
                        batches[site.name] = self._screened(site, reply, turn)
                except BadPayload as fault:
                    exchange.reject(site, str(fault))
            if not batches:
                return
            due = self._step(back, optimizer, batches)
            query = Query("train", send=lambda site, due=due: due[site.name], turn=turn + 1)  # type: ignore[misc]
            replies = exchange.ask(query, [site for site in sites if site.name in due])

    def _step(
        self, back: Network, optimizer: Optimizer, batches: dict[str, Payload]
    ) -> dict[str, Payload]:
        """Descend, and return for each site the gradient of its own batch's mean loss."""
        activations = [each["activations"]["values"].requires_grad_() for each in batches.values()]
        optimizer.zero_grad()
        loss = self.loss(back, activations, list(batches.values()))
        loss.backward()
        clipped_step(optimizer, self._config.train)
        self._losses.append(loss.item())
        rows = sum(map(len, activations))
        return {
            name: {"gradients": {"values": cast(Tensor, each.grad) * (rows / len(each))}}
            for name, each in zip(batches, activations, strict=True)
        }

    def _screened(self, site: Participant, reply: Payload, turn: int) -> Payload:
        train, values = self._config.train, reply.get("activations", {}).get("values")
        # Twice what it declared, since it may have gained images. Without a bound it could stall.
        if turn >= 2 * train.epochs * train.steps_in_epoch(site.count):
            raise BadPayload("it has far more batches than its count of images gives")
        rows = len(values) if values is not None and values.ndim else 0
        if rows % self.views or not 2 <= rows // self.views <= max(2, train.batch_size):
            raise BadPayload(f"its batch has {rows} rows of activations")
        template = {"values": torch.empty(rows, *self._shape, device="meta")}
        screen_channel("activations", reply["activations"], template)
        self.screen_batch(reply, rows)
        return reply


class Supervised(SplitTraining):
    """Cross-entropy, on the labels that come with the activations."""

    def screen_batch(self, reply: Payload, rows: int) -> None:
        screen_channel("labels", reply.get("labels", {}), {"values": torch.arange(rows)}, "*")
        if reply["labels"]["values"].max() >= self._model_spec.classes:
            raise BadPayload("a label is of no class")

    def loss(self, back: Network, activations: list[Tensor], replies: list[Payload]) -> Tensor:
        labels = torch.cat([each["labels"]["values"] for each in replies])
        return functional.cross_entropy(back(torch.cat(activations)).outputs, labels)


def stages(options: SplitFedOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    model_spec.front(options.cut)  # A cut that is too deep is refused before any round.
    return [Supervised(options)]
