"""Solves the head from the sites' sums, and judges it on each domain that it was solved without."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import torch
from scipy import stats
from torch import Tensor

from fedwild.config.schema import Trait
from fedwild.documents import Notes
from fedwild.errors import FedWildError
from fedwild.messages.protocol import LEFT_OUT, Participant
from fedwild.messages.wire import Channel, add_into, pack_json, scalars, unpack_json
from fedwild.methods.closed_form import SCORE_STEP, SUM_STEP, ClosedFormOptions, joins_all_but_test
from fedwild.model_spec import ModelSpec
from fedwild.training.discriminant import no_sums, solve_heads, stand_in, with_head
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
        self._query = Query(SUM_STEP, {"feature_sums": self._template})

    def prepare(self, federation: Federation, weights: Channel) -> Channel:
        if "solved" in self.state:
            return weights
        config, folds = federation.config, _folds(federation.members())
        all_but_test = joins_all_but_test(config)
        if len(folds) > 1 and not config.providers(Trait.MASKS_SUMS):
            head = self._leaving_each_out(federation, folds, all_but_test)
        elif len(folds) == 1 and all_but_test:
            head = self._at_lone_site(federation)
        else:
            total = federation.total(self._query, federation.members())
            head = self._solve_for_all(federation, total.sums["feature_sums"])[0]
        self.state["solved"] = {"head": head}
        return with_head(weights, head)

    finish = prepare

    def release(self, federation: Federation, release: Release) -> None:
        is_as_solved = self.state["solved"]["head"][:, :-1].equal(release.weights["head.weight"])
        findings = unpack_json(self.state["findings"]) if "findings" in self.state else {}
        if findings.get("new_site"):
            findings["new_site"]["before_rounds"] = not is_as_solved
        release.findings |= findings | {"head_images": round(float(self.state["summed"]["images"]))}
        for name, head in self.state.get("left_out", {}).items() if is_as_solved else ():
            how = self.state.get("own_folds", scalars(own_folds_at=0))
            release.left_out[name] = {"weights": with_head(release.weights, head), LEFT_OUT: how}

    def _leaving_each_out(self, federation: Federation, folds: Folds, all_but_test: bool) -> Tensor:
        fold_of = {site.name: name for name, sites in folds.items() for site in sites}
        total = federation.total_by(self._query, federation.members(), fold_of)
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
        scores = self._scores(federation, sites, lambda site: heads[fold_of[site.name]])
        recalls = {
            name: _recalls([scores[s.name] for s in folds[name] if s.name in scores], heads[name])
            for name in heads
        }
        recalls = {name: each for name, each in recalls.items() if each[0].numel()}
        best = _best(recalls)
        final = self._solve_for_all(federation, everything)[best]
        stand_ins = {k: stand_in(heads[k][best], final, everything, sums[k]) for k in heads}
        self.state["left_out"] = {site.name: stand_ins[fold_of[site.name]] for site in sites}
        is_across = len({site.domain or site.name for site in sites}) > 1
        findings = {"new_site": new_site_estimate(recalls, best) if is_across else None}
        self.state["findings"] = pack_json(findings | _validation(scores, best, all_but_test))
        return final

    def _at_lone_site(self, federation: Federation) -> Tensor:
        [site] = federation.members()
        sums = federation.total(self._query, [site]).sums["feature_sums"]
        heads, scores = self._solve_for_all(federation, sums), self._scores(federation, [site])
        best = _best({name: _recalls([own], heads) for name, own in scores.items()})
        self.state["left_out"] = {site.name: heads[best]}
        self.state["own_folds"] = scalars(own_folds_at=self._shrinkages[best])
        self.state["findings"] = pack_json(_validation(scores, best, all_but_test=True))
        return heads[best]

    def _solve_for_all(self, federation: Federation, sums: Channel) -> Tensor:
        self.state["summed"] = scalars(images=float(sums["counts"].sum()))
        return self._solve(federation, sums)

    def _solve(self, federation: Federation, sums: Channel) -> Tensor:
        by_images = federation.config.train.class_weights == "by_images"
        return solve_heads(sums, self._shrinkages, by_images=by_images)

    def _scores(
        self,
        federation: Federation,
        sites: Sequence[Participant],
        heads_for: Callable[[Participant], Tensor] | None = None,
    ) -> dict[str, Channel]:
        images = self._template["counts"]
        expected = {"images": images, "right": images.repeat(len(self._shrinkages), 1)}
        query = Query(
            SCORE_STEP,
            {"left_out_scores": expected},
            lambda site: {"heads": {"values": heads_for(site)}} if heads_for else {},
        )
        replies = federation.each(query, sites)
        return {name: own for name, each in replies.items() if (own := each.get("left_out_scores"))}


def _validation(scores: dict[str, Channel], choice: int, all_but_test: bool) -> Notes:
    """A head that has seen the validation images is validated by its folds."""
    if not all_but_test:
        return {}
    total = Channel()
    for each in scores.values():
        add_into(total, each)
    if not (total and total["images"].any()):
        return {"validation": {"accuracy": None}}
    images, right = total["images"], total["right"][choice]
    balanced = float((right / images)[images > 0].mean())
    accuracy = float(right.sum() / images.sum())
    return {"validation": {"accuracy": accuracy, "balanced_accuracy": balanced}}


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
    """Sites of one domain leave together, unless there is no other domain."""
    domains = defaultdict(list)
    for site in sites:
        domains[site.domain or site.name].append(site)
    if len(domains) == 1:
        domains.clear()
        domains |= {site.name: [site] for site in sites}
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


def stages(options: ClosedFormOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [ClosedFormHead(options, model_spec)]
