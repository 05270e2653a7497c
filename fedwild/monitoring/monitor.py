"""One site's watch over one model: two tests, which share a lifetime rate of false alarms.

Window j of each of the two tests is judged at 0.05 / (2 K j (j + 1)), where K is the number of
sites that share the rate, or 1 for a site on its own. These levels add up to 0.05 over all tests,
windows and sites, and that includes the luck of the reference's draw. Every p-value is a
hypergeometric tail, so both tests are exact at any sample size and any level.

- **Concept drift** has one-sided Fisher tests of the window's errors against the reference's. The
  overall test gets half the level, and the classes share the rest. For boxes and masks, an error is
  an image whose F1 or Dice is under 50%.
- **Input shift** fits a whitened MMD witness on the model's latents, by kernel ridge regression on
  half of the window and half of the reference. Fisher tests then ask whether the window's other
  half is too frequent among the witness's highest 4%, 12% and 36% of values. Each sample gives at
  most 1,000 images.

The input test sees only what reaches the latents. The levels shrink, so a slight drift that begins
late may be missed.

One rule is not a test. If at least 20 known images, and 5% of those shown again, come back with
another label, that is concept drift. Fewer are taken for corrections.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import linalg
from scipy.stats import hypergeom

from fedwild.config.schema import Need
from fedwild.data.domain import Indices
from fedwild.monitoring.cases import UNLABELLED, Cases, Keys
from fedwild.tasks.image_cases import figures_of
from fedwild.tasks.maps.mask_scores import FAILING_DICE
from fedwild.tasks.volumes.task import VolumeSegmentation, scans_of
from fedwild.training.task import Task, forwards
from fedwild.trust.readings import Probe
from models.network import Network

Features = NDArray[np.float32]
Outcomes = NDArray[np.int64]
"""A row for each labelled case: its label, and the model's answer."""

MOST_COMPARED = 1000
"""Images of each sample in the input test, whose cost grows with their cube."""
RIDGE = 0.1
TOP_SHARES = (0.04, 0.12, 0.36)


def level_of(window: int, lifetime: float) -> float:
    """Return the level for a window, counted from 1. Those of all windows add up to `lifetime`."""
    return lifetime / (window * (window + 1))


def fisher(
    hits: ArrayLike, cases: ArrayLike, reference_hits: ArrayLike, reference_cases: ArrayLike
) -> NDArray[np.float64]:
    """Return the one-sided p-value of Fisher's test that hits have become more frequent."""
    total = np.maximum(np.add(cases, reference_cases), 1)
    tail = hypergeom.sf(np.subtract(hits, 1), total, np.add(hits, reference_hits), cases)
    return np.asarray(tail, np.float64)


def errors_rose(window: Outcomes, reference: Outcomes) -> float:
    """Return the p-value that the model errs no more than it did, overall and in each class.

    Half the level goes to the overall test. The classes share the rest, and so catch what a
    few classes among many do to the total too little to show.
    """
    classes = int(max(window[:, 0].max(), reference[:, 0].max())) + 1
    counts = np.stack([*_errors(window, classes), *_errors(reference, classes)])
    shared = counts[:, (counts[1] > 0) & (counts[3] > 0)]
    by_class = shared.shape[1] * fisher(*shared).min() if shared.size else 1.0
    return float(min(1.0, 2 * fisher(*counts.sum(axis=1)), 2 * by_class))


def inputs_shifted(window: Features, reference: Features) -> float:
    """Return the p-value that both samples come from one distribution.

    Half of each sample fits a witness of the difference. If there is none, the window's other
    half is no likelier than the reference's to get the witness's highest values.
    """
    window, reference = window[:MOST_COMPARED], reference[:MOST_COMPARED]
    new, old = window[1::2], reference[1::2]
    values = _witness(window[::2], reference[::2], np.concatenate([new, old]))
    is_top = values[:, None] > np.quantile(values, 1 - np.array(TOP_SHARES), axis=0)
    tails = fisher(
        is_top[: len(new)].sum(axis=0), len(new), is_top[len(new) :].sum(axis=0), len(old)
    )
    return float(min(1.0, len(TOP_SHARES) * tails.min()))


def _errors(outcomes: Outcomes, classes: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    labels, answers = outcomes.T
    wrong = np.bincount(labels[labels != answers], minlength=classes)
    return wrong, np.bincount(labels, minlength=classes)


def _witness(new: Features, old: Features, at: Features) -> NDArray[np.float64]:
    """The MMD witness of a Gaussian kernel, whitened: kernel ridge regression on 'is new'."""
    known = np.concatenate([new, old]).astype(np.float64)
    centre, spread = known.mean(axis=0), known.std(axis=0)
    scale = spread + 0.1 * spread.mean() + 1e-12
    known, unknown = (known - centre) / scale, (at - centre) / scale
    width = 2 * known.var(axis=0).sum() + 1e-12  # The mean squared distance of two images.
    gram = _kernel(known, known, width) + RIDGE * np.eye(len(known))
    is_new = np.arange(len(known)) < len(new)
    coefficients = linalg.solve(gram, is_new - is_new.mean(), assume_a="pos")
    return np.asarray(_kernel(unknown, known, width) @ coefficients)


def _kernel(
    first: NDArray[np.float64], second: NDArray[np.float64], width: float
) -> NDArray[np.float64]:
    squares = (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T
    return np.asarray(np.exp(-squares.clip(min=0) / width))


Window = dict[str, Any]
"""A tested window, as `fedwild monitor --json` prints it."""


@dataclass
class Stream:
    """A test's reference, the cases that wait for a full window, and all that it has counted."""

    reference: NDArray[Any]
    waiting: NDArray[Any]
    counted: Keys = field(default_factory=lambda: np.empty(0, np.uint64))
    """The images and the groups that may not count again."""
    windows: int = 0
    alarm: Window | None = None
    """The first window that raised one. It stands for as long as the model does."""

    def are_new(self, cases: Cases) -> NDArray[np.bool_]:
        """Say which cases are independent of each other, and of all that were counted."""
        is_old = np.isin(cases.images, self.counted) | np.isin(cases.groups, self.counted)
        return ~is_old & cases.are_independent()

    def count(self, cases: Cases) -> NDArray[np.bool_]:
        """Say which cases are new, after which none of them is."""
        is_new = self.are_new(cases)
        self.counted = np.unique(np.concatenate([self.counted, cases.images, cases.groups]))
        return is_new

    def fill(self, rows: NDArray[Any], size: int) -> Iterator[NDArray[Any]]:
        """Add a row for each new case, and yield the windows that are then full."""
        self.waiting = np.concatenate([self.waiting, rows])
        while len(self.waiting) >= size:
            window, self.waiting = self.waiting[:size], self.waiting[size:]
            self.windows += 1
            yield window


SMALLEST_REFERENCE = 10
FEWEST_RELABELLED, RELABELLED_SHARE = 20, 0.05
"""Of the known images that are shown again. Fewer changed labels are taken for corrections."""
AT_ONCE = 2000


class Answer(NamedTuple):
    """What the model makes of some cases."""

    latents: Features
    classes: Indices


Model = Callable[[Cases], Answer]


class Findings(NamedTuple):
    """What one look at a site's images found."""

    new: int
    new_labelled: int
    relabelled: int
    windows: list[Window]


@dataclass
class Monitor:
    """All that must last from one check to the next."""

    false_alarms: float
    window: int
    origin: str
    """Where the reference came from."""
    inputs: Stream
    concept: Stream
    labellings: Keys
    relabelled: int = 0
    """How many images changed their label at once, if those were enough for an alarm."""

    @classmethod
    def begin(
        cls,
        reference: Cases,
        old: Cases,
        model: Model,
        *,
        false_alarms: float,
        window: int,
        origin: str,
    ) -> Self:
        """Return a monitor for which neither the reference nor the `old` images are new."""
        independent = reference.independent()
        answer = model(independent)
        latents, outcomes = answer.latents[:MOST_COMPARED], _outcomes(independent, answer)
        streams = Stream(latents, latents[:0]), Stream(outcomes, outcomes[:0])
        monitor = cls(false_alarms, window, origin, *streams, np.empty(0, np.uint64))
        for cases in (reference, old):
            monitor._note_labels(cases.labelled())
            monitor.inputs.count(cases)
            monitor.concept.count(cases.labelled())
        return monitor

    @property
    def input_shift(self) -> bool:
        """Whether the images have been found to differ from the reference's."""
        return self.inputs.alarm is not None

    @property
    def concept_drift(self) -> bool:
        """Whether the labels have been found to agree less with the model than they did."""
        return self.concept.alarm is not None or self.relabelled > 0

    @property
    def tests_concept(self) -> bool:
        """Whether the reference has the labels that the concept test needs."""
        return len(self.concept.reference) >= SMALLEST_REFERENCE

    def observe(self, cases: Cases, model: Model) -> Findings:
        """Test the windows that the new cases fill. A label may come later than its image."""
        has_label = (cases.labels != UNLABELLED) & self.tests_concept
        known, relabelled = self._note_labels(cases[has_label])
        if relabelled >= max(FEWEST_RELABELLED, RELABELLED_SHARE * known):
            self.relabelled = max(self.relabelled, relabelled)
        is_input, is_concept = self.inputs.count(cases), np.zeros(len(cases), bool)
        is_concept[has_label] = self.concept.count(cases[has_label])
        windows = list(self._test(cases, is_input, is_concept, model))
        return Findings(int(is_input.sum()), int(is_concept.sum()), relabelled, windows)

    def _note_labels(self, labelled: Cases) -> tuple[int, int]:
        """Return how many of the images had a label before, and how many of those another."""
        is_known = np.isin(labelled.images, self.concept.counted)
        changed = is_known & ~np.isin(labelled.labellings, self.labellings)
        self.labellings = np.union1d(self.labellings, labelled.labellings[~is_known])
        return int(is_known.sum()), int(changed.sum())

    def _test(
        self, cases: Cases, is_input: NDArray[np.bool_], is_concept: NDArray[np.bool_], model: Model
    ) -> Iterator[Window]:
        wanted = np.flatnonzero(is_input | is_concept)
        # Even with nothing new, a smaller window may now be full.
        for rows in np.split(wanted, range(AT_ONCE, len(wanted), AT_ONCE)):
            answer = model(cases[rows])
            for latents in self.inputs.fill(answer.latents[is_input[rows]], self.window):
                p_value = inputs_shifted(latents, self.inputs.reference)
                yield self._judge("input", self.inputs, p_value)
            outcomes = np.column_stack([cases[rows].labels, answer.classes])[is_concept[rows]]
            for window in self.concept.fill(outcomes, self.window):
                p_value = errors_rose(window, self.concept.reference)
                yield self._judge("concept", self.concept, p_value, **_mistakes(window))

    def _judge(self, test: str, stream: Stream, p_value: float, **details: Any) -> Window:
        alpha = level_of(stream.windows, self.false_alarms / 2)
        window = {"test": test, "number": stream.windows, "n": self.window, "p_value": p_value}
        window |= {"alpha": alpha, "alarm": p_value <= alpha, **details}
        if window["alarm"] and stream.alarm is None:
            stream.alarm = window
        return window


def error_rate(outcomes: Outcomes) -> float:
    """Return the share of cases that the model got wrong."""
    return float((outcomes[:, 0] != outcomes[:, 1]).mean())


def _outcomes(cases: Cases, answer: Answer) -> Outcomes:
    return np.column_stack([cases.labels, answer.classes])[cases.labels != UNLABELLED]


def _mistakes(outcomes: Outcomes) -> dict[str, Any]:
    pairs = Counter((label, answer) for label, answer in outcomes.tolist() if label != answer)
    commonest = [[*pair, count] for pair, count in pairs.most_common(3)]
    return {"error": error_rate(outcomes), "mistakes": commonest}


def model_of(network: Network, task: Task[Any]) -> Model:
    """Return what gives the network's latents and likeliest classes."""

    def answer(cases: Cases) -> Answer:
        # Not `infer`, whose losses need a label for every case.
        latents, classes = [torch.zeros(0, network.latent_size)], [torch.arange(0)]
        for forward, _ in forwards(network, task, cases):
            latents.append(forward.latents.float().cpu())
            classes.append(network.logits(forward).argmax(dim=1).cpu())
        return Answer(torch.cat(latents).numpy(), torch.cat(classes).numpy())

    @torch.no_grad()
    def of_objects(cases: Cases) -> Answer:
        """An annotated case has the label 0, and the answer 1 if the model failed on it."""
        latents, failed = np.zeros((len(cases), network.latent_size), np.float32), []
        has_label = cases.labels != UNLABELLED
        for chosen in (has_label, ~has_label):
            found = [torch.zeros(0, network.latent_size)]
            for forward, batch in forwards(network, task, cases[chosen]):
                found.append(forward.latents.float().cpu())
                if batch.annotations:
                    figures = figures_of(task, task.predict(network, forward), batch)
                    failed += [score is not None and score < FAILING_DICE for score, _ in figures]
            latents[chosen] = torch.cat(found).numpy()
        classes = np.zeros(len(cases), np.int64)
        classes[has_label] = failed
        return Answer(latents, classes)

    def of_scans(cases: Cases) -> Answer:
        """The same for masks of volumes."""
        own, failed = cast(VolumeSegmentation, task), np.zeros(len(cases), np.int64)
        rows = np.flatnonzero(cases.labels != UNLABELLED)
        for row, scan in zip(rows, scans_of(cases, rows), strict=True):
            dice = own.score(scan, own.segment(network, scan), distances=False).dice
            failed[row] = dice is not None and dice < FAILING_DICE
        return Answer(Probe(network).read_labelled(own, cases)[0].latents.numpy(), failed)

    if isinstance(task, VolumeSegmentation):
        return of_scans
    return of_objects if Need.OBJECTS in task.options.meets() else answer
