"""Scores the finished model: at the sites on their test images, and on foreign inputs."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from fedwild.config.schema import Config, Need
from fedwild.data.demo import demo_ood
from fedwild.data.scoring import read_images
from fedwild.documents import Notes
from fedwild.errors import FedWildError
from fedwild.messages.channels import (
    CASE_COUNTS,
    DATA_PROBLEMS,
    JOINING,
    MASKED_CASES,
    MASKED_CONFUSION,
    NOISED_CLASSES,
    OWN_BALANCED,
    SAMPLES,
    SHARED_METRICS,
)
from fedwild.messages.wire import Channel, Payload, add_into, nest, scalars, unnest
from fedwild.methods.dp_statistics import DPStatisticsOptions
from fedwild.runs.predictor import Predictor
from fedwild.runs.summary import AgainstGuessing
from fedwild.runs.trained_model import TrainedModel
from fedwild.tasks.evidence import no_evidence, with_evidence
from fedwild.tasks.samples import Sheet
from fedwild.tasks.whole_image import WholeImageTask
from fedwild.training.task import Task
from fedwild.trust.decision import DECISION
from fedwild.trust.estimates import Balanced, Estimate, balanced, noised_balanced
from fedwild.trust.guard import Guard
from fedwild.trust.metrics import SCORES, membership_auroc, no_ranks
from fedwild.trust.quantiles import histogram
from fedwild.trust.scoring import all_metrics, breakdown, empty_confusion, empty_trust_counts
from server_app.report.sections.own_sites import shortcut_text
from server_app.shortcuts import site_shortcut
from strategies.contracts import Release, Total
from strategies.sites.exchange import SiteRecord
from strategies.strategy import FedWildStrategy

TELLING_AUROC = 0.62

ANSWERS = ("right", "wrong")
JOINING_FIGURES = ("alone", "shared", "joined", "low", "high")


class Scoreboard:
    """The sites' replies, which add up to the scores of any group of them."""

    def __init__(self, task: Task[Any], config: Config) -> None:
        self._task, self._classes, self._config = task, task.classes, config
        self.replies: dict[str, Payload] = {}
        self.masked = Total({}, [])
        self._has_labels = has_labels = Need.LABELS in task.options.meets()
        self.template = {
            "metrics": nest(val=task.empty_metric_state(), test=task.empty_metric_state()),
            SHARED_METRICS.name: task.empty_metric_state(),
            "trust": empty_trust_counts(),
            "membership": no_ranks(),
            "confusion": empty_confusion(len(task.classes) * has_labels),
            NOISED_CLASSES.name: {
                key: torch.zeros(len(task.classes), dtype=torch.float64) for key in ANSWERS
            },
            OWN_BALANCED.name: scalars(percent=0, classes=0, is_better=0),
            DATA_PROBLEMS.name: scalars(images=0, likely_wrong=0, near_duplicates=0, outliers=0),
        }
        self.expected = dict(self.template)
        """The layout of a reply, with the channels that are not simply added up."""
        if isinstance(task, WholeImageTask):
            none = task.no_truths()
            metrics = task.resampled(none, none, none.new_zeros(0, 0))
            figures = {name: none.new_zeros(len(JOINING_FIGURES)) for name in metrics}
            self.expected |= no_evidence(task, config.report.by)
            self.expected[JOINING.name] = scalars(own_weight=0) | figures

    def validation(self, sites: list[SiteRecord]) -> dict[str, float | None]:
        """Return the metrics on the sites' validation images."""
        return self._task.metrics(unnest(self._total(sites)["metrics"], "val"))

    def score(self, sites: list[SiteRecord]) -> Notes:
        """Return the summary's entry for the sites' test images."""
        total = self._total(sites)
        metric_state, trust = unnest(total["metrics"], "test"), total["trust"]
        score: Notes = {
            "seen": not all(site.held_out for site in sites),
            "n": self._task.support(metric_state),
            "metrics": all_metrics(self._task, metric_state, trust),
        }
        answered = {site.name for site in sites} & self.replies.keys()
        if not score["n"]:
            score["reason"] = "it has no test images" if answered else "none of its sites answered"
        if left_out := round(float(trust["left_out"])):
            score["left_out"] = left_out
        if self._task.support(shared := total[SHARED_METRICS.name]):
            score[SHARED_METRICS.name] = self._task.metrics(shared)
        if by_class := self._task.by_class(metric_state):
            score["by_class"] = by_class
        is_summed = answered and answered == {site.name for site in self.masked.sites}
        masked = self.masked.sums if is_summed else {}
        confusion = masked.get(MASKED_CONFUSION.name) or total["confusion"]
        score |= breakdown(trust, confusion, self._classes)
        replies = [self.replies[name] for name in sorted(answered)]
        if isinstance(self._task, WholeImageTask):
            counts = [{CASE_COUNTS.name: masked[MASKED_CASES.name]}] if masked else replies
            by, matrix = self._config.report.by, confusion["counts"].round()
            score = with_evidence(score, self._task, counts, by, matrix)
        if (problems := total[DATA_PROBLEMS.name])["images"]:
            score[DATA_PROBLEMS.name] = {k: round(float(each)) for k, each in problems.items()}
        if self._has_labels:
            self._add_balanced(score, replies, self._noise(sites))
        return score

    def joining(self, site: SiteRecord) -> Notes:
        """Return the site's `alone` and `joined`, and all that it said of them."""
        if not (told := dict(self.replies.get(site.name, {}).get(JOINING.name, {}))):
            return {"alone": None, "joined": None}
        weight = float(told.pop("own_weight"))
        metrics = {k: dict(zip(JOINING_FIGURES, v.tolist(), strict=True)) for k, v in told.items()}
        headline = metrics[self._task.headline]
        whole = {"own_weight": weight, "metrics": metrics}
        return {"alone": headline["alone"], "joined": headline["joined"], JOINING.name: whole}

    def _noise(self, sites: list[SiteRecord]) -> float:
        """Return the most noise that any of the sites adds to a count."""
        config, holdout = self._config, self._config.data.holdout
        if not isinstance(method := config.methods.get("dp_statistics"), DPStatisticsOptions):
            return 0.0
        held_out = holdout is not None and all(site.domain == holdout for site in sites)
        return method.metrics_noise(config, held_out)

    def _add_balanced(self, score: Notes, replies: list[Payload], noise: float) -> None:
        exact = "by_class" in score
        found = (
            balanced(score["by_class"]) if exact else self._protected(score["n"], replies, noise)
        )
        score["metrics"]["balanced_accuracy"] = found.value
        if not exact and found != Balanced():
            ends = found.estimate and found.estimate.interval
            score["against_guessing"] = AgainstGuessing(
                interval=list(ends) if ends else None,
                guessing=found.guessing,
                is_better=found.is_better,
            )

    def _protected(self, images: int, replies: list[Payload], noise: float) -> Balanced:
        """Return the balanced accuracy of sites that sent no confusion matrix."""
        if noised := [each[NOISED_CLASSES.name] for each in replies if NOISED_CLASSES.name in each]:
            sites = [zip(*(each[key].tolist() for key in ANSWERS), strict=True) for each in noised]
            return noised_balanced(list(zip(*sites, strict=True)), noise)
        # Sites' own means of recalls do not add up to a group's.
        own = replies[0].get(OWN_BALANCED.name) if len(replies) == 1 else None
        if not own or not (classes := round(float(own["classes"]))):
            return Balanced()
        estimate = Estimate(min(1.0, float(own["percent"]) / 100), images)
        return Balanced(estimate, 1 / classes, bool(own["is_better"]) if classes > 1 else None)

    def membership(self) -> Notes:
        """Return how well each score tells training images from the same sites' other images."""
        ranks = [reply["membership"] for reply in self.replies.values() if "membership" in reply]
        figures = {name: membership_auroc(each[name] for each in ranks) for name in SCORES}
        return {
            "membership_auroc": {name: auroc for name, (auroc, _) in figures.items()},
            "membership_error": {name: error for name, (_, error) in figures.items()},
        }

    def _total(self, sites: list[SiteRecord]) -> Payload:
        total = {name: dict(channel) for name, channel in self.template.items()}
        for site in sites:
            reply = self.replies.get(site.name, {})
            for name in reply.keys() & total.keys():
                add_into(total[name], reply[name])
        return total


def evaluate_at_sites(
    strategy: FedWildStrategy, release: Release
) -> tuple[Notes, dict[str, Channel]]:
    """Return the summary's scores and `guard`, and the samples of each site that let some out."""
    federation = strategy.federation
    config, members = federation.config, federation.registry.everyone()
    board = Scoreboard(federation.task, config)
    if MASKED_CASES.name in config.channels():
        board.masked = _masked_counts(strategy, release, board.expected)
    expected = {name: each for name, each in board.expected.items() if name in config.channels()}
    if SAMPLES in config.channels():
        expected[SAMPLES] = Sheet.of(config).empty()
    board.replies = federation.each(strategy.evaluation(release, expected), members)
    samples = {name: each.pop(SAMPLES) for name, each in board.replies.items() if SAMPLES in each}
    if not board.replies:
        raise FedWildError(
            "No site could score the model. Mend the cause above, then use --resume."
        )
    for name in release.joined.keys() & board.replies.keys():
        board.replies[name][JOINING.name] = release.joined[name]
    scores = {name: board.score(sites) for name, sites in _by_domain(members)}
    membership = board.membership()
    for warning in _warnings(config, scores, membership):
        federation.warn(warning)
    unseen = [site for site in members if not scores[site.domain or site.name]["seen"]]
    findings = {
        "domains": scores,
        "all_seen": board.score([site for site in members if not site.held_out]),
        **({"all_unseen": board.score(unseen)} if unseen else {}),
        "validation": board.validation(members),
        "privacy": membership,
        "guard": Guard.of(config, release.guard).describe(),
        "site_metrics": {
            site.name: board.score([site]) | ({} if site.held_out else board.joining(site))
            for site in members
        },
    }
    if config.decision.positive and "threshold" in (point := findings["guard"].get(DECISION, {})):
        findings[DECISION] = {"positive": config.decision.positive, **point}
    if found := site_shortcut({k: each for k, each in scores.items() if each["seen"]}):
        findings["site_shortcut"] = found
        federation.warn(shortcut_text(found))
    return findings, samples


def _warnings(config: Config, scores: Notes, membership: Notes) -> Iterator[str]:
    for name, score in scores.items():
        if left_out := score.get("left_out"):
            yield f"{name}: {left_out} test images are of classes that no site trained on."
    for title in config.report.by:
        if not any(title in score.get("by_column", ()) for score in scores.values()):
            yield (
                f"There are no figures by '{title}': at no site did one of its values have test "
                "patients enough for min_images. A deployed site must also list the column under "
                "report_by in its policy."
            )
    for name, auroc in membership["membership_auroc"].items():
        if auroc is not None and auroc - membership["membership_error"][name] > TELLING_AUROC:
            yield (
                f"The model's {name} tells its training images from others with an AUROC of "
                f"{auroc:.2f}, where 0.5 is chance. Whoever gets the model can guess whether an "
                "image was trained on. Add images"
                + (", or use recipe=private." if _has_private_recipe(config) else ".")
            )


def _has_private_recipe(config: Config) -> bool:
    return Need.WHOLE_IMAGE in config.task_options.meets() and not config.input_spec.is_volume


def _masked_counts(strategy: FedWildStrategy, release: Release, layout: Payload) -> Total:
    """Return the training sites' counts by class as a secure sum. The run can do without them."""
    federation, like = (
        strategy.federation,
        {MASKED_CONFUSION: "confusion", MASKED_CASES: CASE_COUNTS.name},
    )
    expected = {s.name: layout[name] for s, name in like.items() if s.name in federation.channels()}
    query = strategy.evaluation(release, expected)
    try:
        return federation.total(replace(query, step=MASKED_CONFUSION.step), federation.members())
    except FedWildError:
        federation.warn(
            f"There are no results by class: too few sites completed the secure sum of "
            f"{' and '.join(map(repr, expected))}. A policy that lists channels must name that."
        )
        return Total({}, [])


def flag_foreign_inputs(trained: TrainedModel) -> Notes:
    """Return how the guard scores each folder of `data.ood`. The demo brings its own."""
    options, guard = trained.config.data, Guard.of(trained.config, trained.guard)
    if not guard.is_calibrated or (options.ood is None and options.path is not None):
        return {}
    source = Path(options.ood) if options.ood else demo_ood()
    found = read_images([source], options, trained.config.task_options.reader())
    images = ((path, each) for path, each in found if not isinstance(each, str))
    scores = defaultdict(list)
    for paths, reading in Predictor(trained).read_images(images):
        verdict = guard(reading)
        for path, *row in zip(paths, verdict.ood_score, verdict.is_ood, strict=True):
            folders = Path(path).relative_to(source).parts[:-1]
            scores[folders[0] if folders else source.stem].append(row)
    return {"ood": {name: _foreign_score(guard, rows) for name, rows in scores.items()}}


def _foreign_score(guard: Guard, rows: list[list[torch.Tensor]]) -> Notes:
    scores, flags = map(torch.stack, zip(*rows, strict=True))
    return {
        "n": len(rows),
        "flagged": int(flags.sum()) / len(rows),
        "ood_histogram": histogram(scores, guard.ood_edges()).long().tolist(),
    }


def _by_domain(members: list[SiteRecord]) -> Iterator[tuple[str, list[SiteRecord]]]:
    domains = defaultdict(list)
    for site in members:
        domains[site.domain or site.name].append(site)
    return iter(sorted(domains.items()))
