"""The three papers' strategies, for any Flower app: with its own ClientApp, or with FedWild's."""

import uuid
from collections.abc import Sequence
from logging import WARNING
from typing import Any, Literal

from flwr.app import ArrayRecord, MetricRecord
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg, Result
from torch import nn

from fedwild.config.sections import SitesOptions
from fedwild.config.validation import validate
from fedwild.data.options import DataOptions
from fedwild.errors import InputError
from fedwild.levels import PRUNING_RATIOS
from fedwild.messages.protocol import Participant
from fedwild.messages.wire import Channel, Payload, add_into, nest, scalars, unnest, weighted_by
from fedwild.methods.dapperfl import DapperFLOptions
from fedwild.methods.group_dro import GroupDROOptions
from fedwild.planning.compose import compose_config, with_encoder
from fedwild.planning.overrides import as_overrides, layered
from fedwild.runs.folder import RunFolder
from models.pruning import ChannelPlan, fusion_share, slice_weights, strongest_channels
from strategies.aggregation import Screen
from strategies.contracts import Release
from strategies.methods.dapperfl import pruning_stages
from strategies.methods.foogd import InterleavedScores
from strategies.methods.group_dro import WorstGroupWeights
from strategies.plain_nodes import PlainNodes, checked_plan, number_in
from strategies.sites.exchange import SiteRegistry
from strategies.sites.federation import connect
from strategies.sites.link import link_over
from strategies.sites.simulation import settle
from strategies.strategy import FedWildStrategy, as_arrays, known_metrics, weights_in

LARGEST_HONEST_LEAD = 500
"""Once the others have converged, the worst group's update is many times the size of theirs."""


class _PublicStrategy(FedWildStrategy):
    """Keyword arguments go to Flower's FedAvg, which samples and evaluates ordinary ClientApps."""

    _method: dict[str, Any]
    """The same method and options, as a run's config has them."""

    def connect(self, grid: Grid, *overrides: str) -> ArrayRecord:
        """Talk to FedWild's ClientApp from now on, and return a new model to `start` from.

        The overrides are those of `fedwild run`. They amend `recipe=fedavg` with this method.
        """
        config = compose_config(layered(["recipe=fedavg", *as_overrides(self._method)], overrides))
        config, link = with_encoder(config), link_over(grid)
        folder = RunFolder.named_by_time(config.recipe)  # Only simulated sites' state goes there.
        config = settle(config, folder) if link.is_simulated else config
        registry = SiteRegistry(classes=list(config.classes or ()))
        federation = connect(link, uuid.uuid4().hex, config, folder, registry, _warn)
        federation.gather()
        self._plan(federation, states={})
        return as_arrays(self.initial_weights())

    def finish(self, result: Result) -> MetricRecord:
        """After `start` with FedWild's ClientApp: finish `result.arrays`, and score it.

        The metrics are those of all sites' test images together.
        """
        release, task = self.release(self.final_weights(result.arrays)), self.federation.task
        result.arrays, total = as_arrays(release.weights), task.empty_metric_state()
        query = self.evaluation(release, {"metrics": nest(val=total, test=total)})
        for reply in self.federation.each(query, self.federation.everyone()).values():
            add_into(total, unnest(reply["metrics"], "test"))
        return known_metrics(task.metrics(total))


class GroupDRO(_PublicStrategy):
    """Weighs up the groups that the global model serves worst.

    Besides its count, an ordinary reply gives the metric `loss`, which is that of the received
    model before any training, and may name its group in a ConfigRecord as `domain`.
    """

    def __init__(
        self,
        *,
        step_size: float = GroupDROOptions().step_size,
        size_share: float = GroupDROOptions().size_share,
        max_loss: float = GroupDROOptions().max_loss,
        **fedavg: Any,
    ) -> None:
        given = {"step_size": step_size, "size_share": size_share, "max_loss": max_loss}
        options = validate(GroupDROOptions, given)

        def translate(node: Participant, values: dict[str, Any], payload: Payload) -> None:
            share = min(number_in(values, "loss") / options.max_loss, 1)
            payload["loss"] = scalars(share=share, rest=1 - share)
            node.domain = str(values["domain"]) if "domain" in values else None

        nodes = PlainNodes(FedAvg(**fedavg), translate=translate)
        super().__init__([WorstGroupWeights(options), Screen(LARGEST_HONEST_LEAD)], nodes)
        self._method = {"methods": ["group_dro"], "group_dro": given}


class FOOGD(_PublicStrategy):
    """Learns a score model beside the model. Ordinary nodes train the ArrayRecord `score_model`.

    FedWild's ClientApp brings its own, and also aligns augmented images with it.
    """

    _method = {"methods": ["foogd"]}

    def __init__(self, initial_score_model: ArrayRecord | None = None, **fedavg: Any) -> None:
        def translate(node: Participant, values: dict[str, Any], payload: Payload) -> None:
            payload["score_model"] = weighted_by(node.count, payload.get("score_model", {}))

        self._scores = InterleavedScores(weights_in(initial_score_model or ArrayRecord()))
        super().__init__([self._scores], PlainNodes(FedAvg(**fedavg), translate=translate))

    @property
    def score_model(self) -> ArrayRecord:
        """The global score model. With FedWild's ClientApp, `finish` fits it."""
        return as_arrays(self._scores.state["score_model"])

    def release(self, weights: Channel) -> Release:
        release = super().release(weights)
        self._scores.state["score_model"] = release.guard["score_model"]
        return release


class DapperFL(_PublicStrategy):
    """Aggregates models of unequal width. Nodes are given the `levels` in turn.

    Ordinary nodes need `model` and `image_size`. Their config has `pruning-ratio` and
    `fusion-alpha`. By default they are sent compact arrays and return the same shapes, so they need
    no code of FedWild. With `prune_at="site"`, they get the full model, and return what `prune`
    gives.
    """

    def __init__(
        self,
        model: nn.Module | None = None,
        image_size: int = DataOptions().image_size,
        *,
        colours: int = 3,
        levels: Sequence[int] = tuple(PRUNING_RATIOS),
        prune_at: Literal["site", "server"] = "server",
        aggregation: Literal["recovery", "coverage"] = "recovery",
        **fedavg: Any,
    ) -> None:
        given = {"prune_at": prune_at, "aggregation": aggregation}
        options = validate(DapperFLOptions, given)
        levels = validate(SitesOptions, {"levels": levels}).levels

        def settings(server_round: int, node: Participant) -> dict[str, float]:
            self._require_model()
            alpha = fusion_share(
                server_round, options.alpha_start, options.alpha_decay, options.alpha_min
            )
            return {"pruning-ratio": PRUNING_RATIOS[node.level], "fusion-alpha": alpha}

        self._channels = None if model is None else checked_plan(model, image_size, colours)
        stages = pruning_stages(options, self._channels) if self._channels else []
        super().__init__(stages, PlainNodes(FedAvg(**fedavg), levels, settings))
        self._method = {"methods": ["dapperfl"], "dapperfl": given, "sites": {"levels": levels}}

    def prune(self, arrays: ArrayRecord, ratio: float) -> tuple[ArrayRecord, ArrayRecord]:
        """At a node: return a full model's compact arrays, and the channels that were `kept`."""
        if ratio not in PRUNING_RATIOS.values():
            raise InputError(f"No level has the ratio {ratio}. Give the node's 'pruning-ratio'.")
        plan, weights = self._require_model(), weights_in(arrays)
        kept = strongest_channels(plan, weights, ratio)
        return as_arrays(slice_weights(plan, weights, kept)), as_arrays(kept)

    def _require_model(self) -> ChannelPlan:
        if self._channels is None:
            raise InputError(
                "DapperFL needs the model and its image_size. With FedWild's ClientApp, call "
                "`connect` instead."
            )
        return self._channels


def _warn(text: str) -> None:
    log(WARNING, "%s", text)
