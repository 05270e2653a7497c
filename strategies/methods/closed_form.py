"""Solves the head from the sites' sums, and judges it on each domain that it was solved without."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from scipy import stats
from torch import Tensor

from fedwild.config.schema import Trait
from fedwild.documents import Notes
from fedwild.errors import FedWildError
from fedwild.messages.protocol import Participant
from fedwild.messages.wire import Channel, add_into, pack_json, unpack_json
from fedwild.methods.closed_form import SCORE_STEP, SUM_STEP, ClosedFormOptions
from fedwild.model_spec import ModelSpec
from fedwild.training.discriminant import no_sums, solve_heads, stand_in
from models.network import RULED_OUT
from strategies.contracts import Federation, Query, Release, Stage

MOST_FOLDS = 12
"""Each holds a square matrix of the features' size, so further domains share folds."""
CLEAR_GAIN = 0.01
CONFIDENCE = 0.8
Folds = dict[str, list[Participant]]


class ClosedFormHead(Stage):
    """Under secure sums no one domain's sum is known, and so none can be left out.

    Its state has the solved head, and the head that each site's domain had no part in.
    """

    def __init__(self, options: ClosedFormOptions, model_spec: ModelSpec) -> None:
        super().__init__()
        self._shrinkages = options.shrinkages
        self._template = no_sums(model_spec.classes, model_spec.skeleton().latent_size)

    def prepare(self, federation: Federation, weights: Channel) -> Channel:
        if "solved" in self.state:
            return weights
        folds, config = _folds(federation.members()), federation.config
        if len(folds) < 2 or config.providers(Trait.MASKS_SUMS):
            total = federation.total(self._query(all_but_test=False), federation.members())
            head = self._solve(federation, total.sums["feature_sums"])[0]
        else:
            head = self._leaving_each_out(federation, folds)
        self.state["solved"] = {"head": head}
        return _with_head(weights, head)

    finish = prepare

    def release(self, federation: Federation, release: Release) -> None:
        is_as_solved = self.state["solved"]["head"][:, :-1].equal(release.weights["head.weight"])
        if estimate := "new_site" in self.state and unpack_json(self.state["new_site"]):
            release.findings["new_site"] = estimate | {"before_rounds": not is_as_solved}
        if is_as_solved:
            heads = self.state.get("left_out", {})
            release.left_out = {name: _with_head(release.weights, heads[name]) for name in heads}

    def _leaving_each_out(self, federation: Federation, folds: Folds) -> Tensor:
        config = federation.config
        fold_of = {site.name: name for name, sites in folds.items() for site in sites}
        # Where the head is to be compared with another model, validation images stay out of it.
        query = self._query(all_but_test=not (config.rounds or "early_stopping" in config.methods))
        total = federation.total_by(query, federation.members(), fold_of)
        sums, everything = {k: each["feature_sums"] for k, each in total.items()}, Channel()
        for own in sums.values():
            add_into(everything, own)
        if len(sums) < 2:
            raise FedWildError("Only one domain sent its sums. Mend the cause, then use --resume.")
        heads = {
            name: self._solve(federation, {key: everything[key] - own[key] for key in own})
            for name, own in sums.items()
        }
        sites = [site for site in federation.members() if fold_of[site.name] in heads]
        scores = self._scores(federation, sites, {s.name: heads[fold_of[s.name]] for s in sites})
        recalls = {
            name: _recalls([scores[s.name] for s in folds[name] if s.name in scores], heads[name])
            for name in heads
        }
        recalls = {name: each for name, each in recalls.items() if each[0].numel()}
        best = _best(recalls)
        final = self._solve(federation, everything)[best]
        stand_ins = {k: stand_in(heads[k][best], final, everything, sums[k]) for k in heads}
        self.state["left_out"] = {site.name: stand_ins[fold_of[site.name]] for site in sites}
        self.state["new_site"] = pack_json(new_site_estimate(recalls, best))
        return final

    def _solve(self, federation: Federation, sums: Channel) -> Tensor:
        by_images = federation.config.train.class_weights == "by_images"
        return solve_heads(sums, self._shrinkages, by_images=by_images)

    def _query(self, *, all_but_test: bool) -> Query:
        arguments = {"all_but_test": int(all_but_test)}
        return Query(SUM_STEP, {"feature_sums": self._template}, arguments=arguments)

    def _scores(
        self, federation: Federation, sites: Sequence[Participant], heads: dict[str, Tensor]
    ) -> dict[str, Channel]:
        images = self._template["counts"]
        query = Query(
            SCORE_STEP,
            {
                "left_out_scores": {
                    "images": images,
                    "right": images.repeat(len(self._shrinkages), 1),
                }
            },
            send=lambda site: {"heads": {"values": heads[site.name]}},
            arguments={"all_but_test": 1},
        )
        replies = federation.each(query, sites)
        return {name: each["left_out_scores"] for name, each in replies.items() if each}


def new_site_estimate(recalls: dict[str, tuple[Tensor, Tensor]], choice: int) -> Notes | None:
    """Return the folds' mean balanced accuracy, and an interval for one more fold's."""
    if len(recalls) < 2:
        return None
    scores = torch.stack([shares[choice].mean() for shares, _ in recalls.values()])
    # A few folds may agree by luck, so their spread is at least what their sizes imply.
    sampling = [
        (shares[choice] * (1 - shares[choice]) / images).sum() / len(images) ** 2
        for shares, images in recalls.values()
    ]
    variance = max(float(scores.var()), float(torch.stack(sampling).mean()))
    reach = stats.t.ppf((1 + CONFIDENCE) / 2, len(scores) - 1)
    margin, mean = float(reach * (variance * (1 + 1 / len(scores))) ** 0.5), float(scores.mean())
    return {
        "metric": "balanced_accuracy",
        "estimate": mean,
        "low": max(0.0, mean - margin),
        "high": min(1.0, mean + margin),
        "sites": dict(zip(recalls, scores.tolist(), strict=True)),
    }


def _folds(sites: Sequence[Participant]) -> Folds:
    """Sites of one domain leave together, or each would be judged by its twin's images."""
    domains = defaultdict(list)
    for site in sites:
        domains[site.domain or site.name].append(site)
    names = sorted(domains)
    shared = (names[start::MOST_FOLDS] for start in range(min(MOST_FOLDS, len(names))))
    return {", ".join(own): [site for name in own for site in domains[name]] for own in shared}


def _recalls(scores: list[Channel], heads: Tensor) -> tuple[Tensor, Tensor]:
    """Return each head's recalls, and the classes' sizes, for the classes that both sides have."""
    total = {"images": torch.zeros(heads.shape[1]), "right": torch.zeros(heads.shape[:2])}
    for each in scores:
        add_into(total, each)
    judged = (total["images"] > 0) & (heads[0, :, -1] > RULED_OUT)
    return (total["right"] / total["images"])[:, judged], total["images"][judged]


def _best(recalls: dict[str, tuple[Tensor, Tensor]]) -> int:
    if not recalls:
        return 0
    means = torch.stack([shares.mean(dim=1) for shares, _ in recalls.values()]).mean(dim=0)
    return int(means.argmax()) if means.max() >= means[0] + CLEAR_GAIN else 0


def _with_head(weights: Channel, head: Tensor) -> Channel:
    return weights | {"head.weight": head[:, :-1].contiguous(), "head.bias": head[:, -1].clone()}


def stages(options: ClosedFormOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [ClosedFormHead(options, model_spec)]
