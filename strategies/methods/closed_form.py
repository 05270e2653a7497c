"""Solves the head from the sites' sums, and judges it on each domain that it was solved without."""

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import cast

import torch
from torch import Tensor

from fedwild.config.schema import Trait
from fedwild.errors import FedWildError
from fedwild.messages.protocol import LEFT_OUT, Participant
from fedwild.messages.wire import Channel, add_into, pack_json, scalars, unpack_json
from fedwild.methods.closed_form import (
    CLEAR_GAIN,
    SCORE_STEP,
    SUM_STEP,
    ClosedFormOptions,
    joins_all_but_test,
)
from fedwild.model_spec import ModelSpec
from fedwild.tasks.whole_image import Figure, HeadSolver, WholeImageTask
from strategies.contracts import Ask, Federation, Query, Release, Stage
from strategies.folds import Folds, folds_of, new_site_estimate

MOST_FOLDS = 12
"""Each holds a square matrix of the features' size, so further domains share folds."""


class ClosedFormHead(Stage):
    """Under secure sums no one domain's sum is known, and so none can be left out.

    Its state has the solved head, and the head that each site's domain had no part in.
    """

    def __init__(self, options: ClosedFormOptions, model_spec: ModelSpec) -> None:
        super().__init__()
        self._shrinkages, self._size = options.shrinkages, model_spec.skeleton().latent_size

    def first_asks(self, federation: Federation) -> list[Ask]:
        return [] if "solved" in self.state else [(self._sums(federation), federation.members())]

    def _sums(self, federation: Federation) -> Query:
        none = cast(WholeImageTask, federation.task).no_truths()
        layout = _solver(federation).sums(torch.zeros(0, self._size), none, 1)
        return Query(SUM_STEP, {"feature_sums": layout})

    def prepare(self, federation: Federation, weights: Channel) -> Channel:
        if "solved" in self.state:
            return weights
        config, solver = federation.config, _solver(federation)
        folds = folds_of(federation.members(), MOST_FOLDS)
        none = cast(WholeImageTask, federation.task).no_truths()
        self._query = self._sums(federation)
        self._no_scores = {
            name: each.expand(len(self._shrinkages), *each.shape)
            for name, each in solver.scores(none, none, 1).items()
        }
        all_but_test = joins_all_but_test(config)
        if len(folds) > 1 and not config.providers(Trait.MASKS_SUMS):
            head = self._leaving_each_out(federation, folds, all_but_test)
        elif len(folds) == 1 and all_but_test:
            head = self._at_lone_site(federation)
        else:
            total = federation.total(self._query, federation.members())
            head = self._solve_for_all(federation, total.sums["feature_sums"])[0]
        self.state["solved"] = {"head": head}
        return solver.with_head(weights, head)

    finish = prepare

    def release(self, federation: Federation, release: Release) -> None:
        solver, members = _solver(federation), federation.members()
        as_solved = solver.with_head(release.weights, self.state["solved"]["head"])
        is_as_solved = as_solved["head.weight"].equal(release.weights["head.weight"])
        findings = unpack_json(self.state["findings"]) if "findings" in self.state else {}
        if findings.get("new_site"):
            findings["new_site"]["before_rounds"] = not is_as_solved
        release.findings |= findings | {"head_images": round(float(self.state["summed"]["images"]))}
        left_out = self.state.get("left_out", {}) if is_as_solved else {}
        for name, head in left_out.items():
            how = self.state.get("own_folds", scalars(own_folds_at=0))
            release.left_out[name] = {
                "weights": solver.with_head(release.weights, head),
                LEFT_OUT: how,
            }
        images = sum(site.count for site in members)
        for site in members:
            others = {"others": left_out[site.name]} if site.name in left_out else {}
            if others or not joins_all_but_test(federation.config):
                release.joining[site.name] = scalars(share=site.count / images) | others

    def _leaving_each_out(self, federation: Federation, folds: Folds, all_but_test: bool) -> Tensor:
        fold_of = {site.name: name for name, sites in folds.items() for site in sites}
        members = federation.members()
        total = federation.total_by(self._query, members, fold_of)
        sums, solver = {k: each["feature_sums"] for k, each in total.items()}, _solver(federation)
        if len(sums) < 2:
            raise FedWildError("Only one domain sent its sums. Mend the cause, then use --resume.")
        everything = _added({}, sums.values())
        heads = {
            name: self._solve(federation, {key: everything[key] - own[key] for key in own})
            for name, own in sums.items()
        }
        sites = [site for site in members if fold_of[site.name] in heads]
        scores = self._scores(federation, sites, lambda site: heads[fold_of[site.name]])
        by_fold = {
            name: self._figures(solver, [scores.get(s.name, {}) for s in folds[name]], heads[name])
            for name in heads
        }
        figures = {name: each for name, each in by_fold.items() if each}
        best = _best(list(figures.values()))
        chosen = _of_head(_added(self._no_scores, scores.values()), best)
        final = solver.calibrated(self._solve_for_all(federation, everything)[best], chosen)
        stand_ins = {k: solver.stand_in(heads[k][best], final, everything, sums[k]) for k in heads}
        self.state["left_out"] = {site.name: stand_ins[fold_of[site.name]] for site in sites}
        is_across = len({site.domain or site.name for site in sites}) > 1
        estimate = new_site_estimate({k: each[best] for k, each in figures.items()}, solver.metric)
        # A head that has seen the validation images is validated by its folds.
        findings = {"validation": solver.validation(chosen)} if all_but_test else {}
        self.state["findings"] = pack_json({"new_site": estimate if is_across else None} | findings)
        return final

    def _at_lone_site(self, federation: Federation) -> Tensor:
        [site], solver = federation.members(), _solver(federation)
        sums = federation.total(self._query, [site]).sums["feature_sums"]
        heads, scores = self._solve_for_all(federation, sums), self._scores(federation, [site])
        best = _best(list(filter(None, [self._figures(solver, scores.values(), heads)])))
        chosen = _of_head(_added(self._no_scores, scores.values()), best)
        self.state["left_out"] = {site.name: (final := solver.calibrated(heads[best], chosen))}
        self.state["own_folds"] = scalars(own_folds_at=self._shrinkages[best])
        self.state["findings"] = pack_json({"validation": solver.validation(chosen)})
        return final

    def _solve_for_all(self, federation: Federation, sums: Channel) -> Tensor:
        self.state["summed"] = scalars(images=_solver(federation).images(sums))
        return self._solve(federation, sums)

    def _solve(self, federation: Federation, sums: Channel) -> Tensor:
        return _solver(federation).solve(sums, self._shrinkages, federation.config)

    def _scores(
        self,
        federation: Federation,
        sites: Sequence[Participant],
        heads_for: Callable[[Participant], Tensor] | None = None,
    ) -> dict[str, Channel]:
        query = Query(
            SCORE_STEP,
            {"left_out_scores": self._no_scores},
            lambda site: {"heads": {"values": heads_for(site)}} if heads_for else {},
        )
        replies = federation.each(query, sites)
        return {name: own for name, each in replies.items() if (own := each.get("left_out_scores"))}

    def _figures(
        self, solver: HeadSolver, scores: Iterable[Channel], heads: Tensor
    ) -> list[Figure]:
        """Return each head's figure, or none if these scores define none."""
        total = _added(self._no_scores, scores)
        found = [solver.figure(_of_head(total, at), head) for at, head in enumerate(heads)]
        return list(filter(None, found)) if all(found) else []


def _solver(federation: Federation) -> HeadSolver:
    return cast(WholeImageTask, federation.task).solver


def _added(start: Channel, channels: Iterable[Channel]) -> Channel:
    total = dict(start)
    for each in channels:
        add_into(total, each)
    return total


def _of_head(scores: Channel, at: int) -> Channel:
    return {name: each[at] for name, each in scores.items()}


def _best(folds: list[list[Figure]]) -> int:
    means = [fmean(each.value for each in own) for own in zip(*folds, strict=True)] or [0.0]
    return means.index(max(means)) if max(means) >= means[0] + CLEAR_GAIN else 0


def stages(options: ClosedFormOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [ClosedFormHead(options, model_spec)]
