"""IFCA at the server (Ghosh et al., 2020): FedAvg within each cluster."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional

from fedwild.documents import Notes
from fedwild.messages.protocol import Participant
from fedwild.messages.updates import RUNNING_STATISTICS, Update, UpdateSum
from fedwild.messages.wire import (
    BadPayload,
    Channel,
    Payload,
    nest,
    pack_json,
    screen_channel,
    unpack_json,
)
from fedwild.methods.ifca import IFCAOptions
from fedwild.model_spec import ModelSpec
from fedwild.seeding import generator_for
from strategies.aggregation import Optimise, Recover, Reduce
from strategies.contracts import Federation, Release, RoundResult, Stage

SKETCH_SIZE = 4096


@dataclass(frozen=True)
class ClusterUpdate(Update):
    """A change to one cluster's model."""

    site: str = ""
    cluster: int = 0


class ClusterSums(UpdateSum):
    """A sum for each cluster. In the first round, also a sketch of each site's update."""

    def __init__(self, base: Channel, *, sketch: bool) -> None:
        super().__init__(base)
        self.base, self._sketch = base, sketch
        self.by_cluster: dict[int, UpdateSum] = {}
        self.chosen: dict[str, int] = {}
        self.sketches: dict[str, Tensor] = {}

    def add(self, update: Update, weight: float) -> None:
        own = cast(ClusterUpdate, update)
        self.weight += weight
        if own.cluster not in self.by_cluster:
            self.by_cluster[own.cluster] = UpdateSum(self.base)
        self.by_cluster[own.cluster].add(update, weight)
        self.chosen[own.site] = own.cluster
        if self._sketch:
            self.sketches[own.site] = _sketch(update.changes)


class Clusters(Recover, Reduce):
    """Its state has `chosen`, each site's last cluster, `apart`, and each cluster's model.

    Round 1 trains one model, and groups the sites. Then each group trains its own copy, and
    `apart` counts those rounds.
    """

    def __init__(self, options: IFCAOptions) -> None:
        super().__init__()
        self._options = options
        self._leader: Channel = {}

    def broadcast(self, site: Participant) -> Payload:
        models, own = self._models(), self._chosen().get(site.name)
        if len(models) < 2:
            return {"cluster": {"index": torch.tensor(own or 0)}}
        # While models are young, the fastest learner can draw a whole other group, whose own
        # model is then never trained again.
        settling = self._rounds_apart() < self._options.settling_rounds
        if settling and own is not None and _name(own) in models:
            models = {_name(own): models[_name(own)]}
        return {"others": nest(**models)}

    def recover(self, base: Channel, site: Participant, reply: Payload) -> Update:
        screen_channel("cluster", reply.get("cluster", {}), {"index": torch.tensor(0)}, "*")
        if (index := int(reply["cluster"]["index"])) >= self._options.clusters:
            raise BadPayload(f"there is no cluster {index}")
        update = super().recover(self.state.get(_name(index), base), site, reply)
        return ClusterUpdate(update.changes, site=site.name, cluster=index)

    def start(self, base: Channel) -> UpdateSum:
        return ClusterSums(base, sketch="chosen" not in self.state)

    def observe(self, sites: Sequence[Participant], result: RoundResult) -> Notes:
        sums = cast(ClusterSums, result.updates)
        models = {
            _name(index): Optimise().apply(
                self.state.get(_name(index), sums.base), self.change(own)
            )
            for index, own in sums.by_cluster.items()
        }
        # Counters are not averaged, and two models must not be sent as one tensor.
        models = {
            name: {k: each.clone() for k, each in own.items()} for name, own in models.items()
        }
        chosen = self._chosen() | sums.chosen
        if sums.sketches:
            self._leader = models[_name(0)]
            chosen = first_clusters(sums.sketches, self._options.clusters)
        else:
            self.state |= models | {"apart": {"rounds": torch.tensor(self._rounds_apart() + 1)}}
            sizes = Counter(_name(index) for index in sorted(chosen.values()))
            self._leader = self.state[max(self._models(), key=sizes.__getitem__)]
        self.state["chosen"] = pack_json(chosen)
        return {"clusters": sums.chosen}

    def revise(self, weights: Channel) -> Channel:
        return self._leader

    def release(self, federation: Federation, release: Release) -> None:
        release.others |= self._models()
        release.findings["clusters"] = {site: _name(each) for site, each in self._chosen().items()}

    def _models(self) -> dict[str, Channel]:
        names = map(_name, range(self._options.clusters))
        return {name: self.state[name] for name in names if name in self.state}

    def _rounds_apart(self) -> int:
        return int(self.state["apart"]["rounds"]) if "apart" in self.state else 0

    def _chosen(self) -> dict[str, int]:
        return dict(unpack_json(self.state["chosen"])) if "chosen" in self.state else {}


def first_clusters(sketches: dict[str, Tensor], clusters: int) -> dict[str, int]:
    """Group the sites by Ward's method, on how each update differs in direction from the mean."""
    from scipy.cluster.hierarchy import cut_tree, ward

    if len(sketches) <= clusters:
        return {site: index for index, site in enumerate(sketches)}
    points = functional.normalize(torch.stack(list(sketches.values())))
    tree = ward(functional.normalize(points - points.mean(dim=0)).numpy())
    return dict(zip(sketches, cut_tree(tree, clusters)[:, 0].tolist(), strict=True))


def _sketch(changes: Channel) -> Tensor:
    """A count sketch keeps inner products, so that no site's whole update need be held."""
    names = [name for name in sorted(changes) if not name.endswith(RUNNING_STATISTICS)]
    values = torch.cat([changes[name].flatten() for name in names]).double()
    signs = torch.randint(2, values.shape, generator=generator_for(0, "ifca")) * 2 - 1
    padded = functional.pad(values * signs, [0, -len(values) % SKETCH_SIZE])
    return padded.view(-1, SKETCH_SIZE).sum(dim=0)


def _name(index: int) -> str:
    return f"cluster-{index}"


def stages(options: IFCAOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [Clusters(options)]
