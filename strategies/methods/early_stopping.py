"""Scores each round's model on the sites' validation images, and keeps the one that earns it."""

from typing import NamedTuple, cast

from fedwild.config.schema import Need
from fedwild.messages.wire import Channel, scalars
from fedwild.methods.early_stopping import STEP, EarlyStoppingOptions
from fedwild.model_spec import ModelSpec
from fedwild.tasks.whole_image import WholeImageTask
from strategies.contracts import Federation, Query, Release, Stage

FINAL = -1
"""In place of a round's number: the model as all stages have finished it."""


class Validation(NamedTuple):
    """A score with its standard error. Both are 0 without validation images."""

    score: float
    error: float

    def clearly_beats(self, other: "Validation") -> bool:
        """Say whether the lead is more than chance would often give."""
        return self.score - self.error > other.score


def validation_of(counts: Channel) -> Validation:
    """Return the mean recall of the classes that have images."""
    judged = counts["images"] > 0.5
    right, images = counts["right"][judged], counts["images"][judged]
    if not len(images):
        return Validation(0.0, 0.0)
    # Smoothed, or a class whose few images are all right would seem to be known exactly.
    smoothed = (right + 0.5) / (images + 1)
    error = (smoothed * (1 - smoothed) / images).sum().sqrt() / len(images)
    return Validation(float((right / images).mean()), float(error))


class EarlyStopping(Stage):
    """Its state has the `start`, `best` and `last` scores, and the weights of the first two."""

    def __init__(self, options: EarlyStoppingOptions) -> None:
        super().__init__()
        self._patience = options.patience
        self._kept_round = 0

    def prepare(self, federation: Federation, weights: Channel) -> Channel:
        if "start" not in self.state:
            self._note(federation, weights, federation.round - 1)
        return weights

    def after_round(self, federation: Federation, weights: Channel) -> None:
        self._note(federation, weights, federation.round)

    def has_stalled(self) -> bool:
        if "last" not in self.state or not self._score("last").error:
            return False
        return self._round("last") - self._round("best") >= self._patience

    def finish(self, federation: Federation, weights: Channel) -> Channel:
        if "start" not in self.state:
            return weights
        if self._round("last") < federation.round:
            self._note(federation, weights, federation.round)
        kept = "best" if self._score("best").clearly_beats(self._score("last")) else "last"
        if self._score(kept).error and not self._score(kept).clearly_beats(self._score("start")):
            kept = "start"
        self._kept_round = self._round(kept)
        return self.state.get(f"{kept} weights", weights)

    def release(self, federation: Federation, release: Release) -> None:
        release.findings["kept_round"] = self._kept_round

    def _note(self, federation: Federation, weights: Channel, number: int) -> None:
        found = validate(federation, weights, number)
        self.state["last"] = scalars(round=number, **found._asdict())
        if "start" not in self.state:
            self.state |= {"start": self.state["last"], "start weights": weights}
        if "best" not in self.state or found.score > self._score("best").score:
            self.state |= {"best": self.state["last"], "best weights": weights}

    def _score(self, name: str) -> Validation:
        return Validation(*(float(self.state[name][key]) for key in Validation._fields))

    def _round(self, name: str) -> int:
        return round(float(self.state[name]["round"]))


def validate(federation: Federation, weights: Channel, number: int = FINAL) -> Validation:
    """Return the score, at all sites together, of the model that a round left."""
    task = cast(WholeImageTask, federation.task)
    none = task.no_truths()
    query = Query(
        STEP,
        {"validation": task.solver.scores(none, none, 1)},
        Query.to_all({"weights": weights}),
        {"after_round": number},
    )
    counts = federation.total(query, federation.full_model_members()).sums["validation"]
    if Need.LABELS in task.options.meets():
        return validation_of(counts)
    figure = task.solver.figure(counts, none)
    return Validation(figure.value, figure.variance**0.5 + 1e-6) if figure else Validation(0.0, 0.0)


def stages(options: EarlyStoppingOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [EarlyStopping(options)]
