"""Tells the sites which classes a stage has, and measures what each stage forgets."""

from statistics import fmean

import torch

from fedwild.documents import Notes
from fedwild.messages.protocol import Participant
from fedwild.messages.wire import Channel, Payload
from fedwild.methods.continual import SCORE_STEP, ContinualOptions
from fedwild.model_spec import ModelSpec
from fedwild.training.task import ratio
from strategies.contracts import Federation, Query, Release, Stage
from strategies.curriculum import Curriculum

Row = list[float | None]


class Stages(Stage):
    """Its state has the scores at the end of each stage. They only measure, and steer nothing."""

    def before_round(self, federation: Federation) -> None:
        curriculum = Curriculum.of(federation)
        arrivals, stage = curriculum.arrivals, curriculum.stage_of(federation.round)
        # A parent's classes may still be at hand. Those of a staged run are withheld.
        self._stage = {"known": arrivals <= stage, "open": (arrivals == stage) | (arrivals < 0)}

    def broadcast(self, site: Participant) -> Payload:
        return {"stage": self._stage}

    def prepare(self, federation: Federation, weights: Channel) -> Channel:
        if federation.round == 1 and federation.registry.inherited:
            self._score(federation, weights, -1)
        return weights

    def after_round(self, federation: Federation, weights: Channel) -> None:
        if (curriculum := Curriculum.of(federation)).ends_stage(federation.round):
            self._score(federation, weights, curriculum.stage_of(federation.round))

    def release(self, federation: Federation, release: Release) -> None:
        curriculum = Curriculum.of(federation)
        self._score(federation, release.weights, curriculum.stages - 1)
        release.findings["continual"] = self._findings(curriculum, federation.registry.classes)

    def _score(self, federation: Federation, weights: Channel, stage: int) -> None:
        known = Curriculum.of(federation).arrivals <= stage
        zeros = torch.zeros(len(known), dtype=torch.float64)
        query = Query(
            SCORE_STEP,
            expect={"stage_scores": {"right": zeros, "wrong": zeros}},
            send=Query.to_all({"weights": weights, "stage": {"known": known}}),
            arguments={"stage": stage},
        )
        total = federation.total(query, federation.full_model_members())
        self.state[str(stage)] = total.sums["stage_scores"]

    def _findings(self, curriculum: Curriculum, classes: list[str]) -> Notes:
        stages = sorted({*curriculum.arrivals.tolist(), curriculum.stages - 1})
        groups = [curriculum.arrivals == stage for stage in stages]
        rows: list[Row] = [
            [ratio(s["right"][own].sum(), (s["right"] + s["wrong"])[own].sum()) for own in groups]
            if (s := self.state.get(str(stage)))
            else [None] * len(groups)
            for stage in stages
        ]
        return {
            "stages": [[classes[index] for index in own.nonzero().flatten()] for own in groups],
            "accuracy": rows,
            "forgetting": forgetting(rows),
        }


def forgetting(rows: list[Row]) -> float | None:
    """Return the mean fall of the earlier stages' classes, from their best to the end.

    Row i is the model after stage i, and column j the classes of stage j (Chaudhry et al., 2018).
    """
    falls = []
    for *earlier, last in list(zip(*rows, strict=True))[:-1]:
        if last is not None and (known := [each for each in earlier if each is not None]):
            falls.append(max(known) - last)
    return fmean(falls) if falls else None


def stages(options: ContinualOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [Stages()]
