"""A finished run, as its stored files tell it."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from fedwild.config.schema import TaskOptions, task_names, task_options_type
from fedwild.documents import Notes
from fedwild.errors import InputError
from fedwild.runs.folder import RunFolder
from fedwild.tasks.metric_names import Metric, headline_named
from server_app.report.estimates import Estimate, noised_share, share_of
from server_app.report.plot import Style, styles_by
from server_app.settings import by_dotted_keys, shareable


class _Score(BaseModel):
    seen: bool
    n: int = Field(ge=0)
    metrics: dict[str, FiniteFloat | None]


class _Site(BaseModel):
    domain: str | None
    level: int
    parameters: int
    bytes_up: int
    epsilon: float


class _Essentials(BaseModel):
    """What every page needs of a summary. All else may be absent."""

    recipe: str
    rounds: int
    headline: str
    classes: list[str]
    domains: dict[str, _Score]
    sites: dict[str, _Site] = Field(min_length=1)
    privacy: dict[str, Any]
    warnings: list[str]


@dataclass(frozen=True)
class Record:
    """`summary.json`, `metrics.jsonl` and `config.yaml`, and the questions that pages ask."""

    name: str
    summary: Notes
    lines: list[Notes]
    config: Notes
    """By dotted keys."""
    samples_file: Path | None = None
    """Where the run's pictures are, if it has any and the page is to show them."""

    @classmethod
    def load(cls, folder: RunFolder) -> Self:
        """Read a finished run, or raise InputError."""
        summary = folder.whole_summary()
        if "study" in summary:
            raise InputError(
                f"{folder.path} is a study, not a run. Give one or more of the runs inside it."
            )
        if summary.get("status") == "running":
            raise InputError(f"The run in {folder.path} is still training. Wait for it to finish.")
        if summary.get("status") != "completed":
            raise InputError(
                f"{folder.path} holds an unfinished run, which has no results yet. "
                "Finish it with `fedwild run --resume --out RUN`."
            )
        return cls.of(folder, summary)

    @classmethod
    def of(cls, folder: RunFolder, summary: Notes) -> Self:
        """Return the record of a run whose summary is at hand."""
        try:
            _Essentials.model_validate(summary)
        except ValidationError as error:
            key = ".".join(map(str, error.errors()[0]["loc"]))
            raise InputError(
                f"{folder.summary_file} is damaged at '{key}'. Restore it from a copy."
            ) from None
        lines = _lines(folder, summary["rounds"])
        samples = folder.samples_file if folder.samples_file.exists() else None
        return cls(folder.path.resolve().name, summary, lines, _config(folder), samples)

    @property
    def settings(self) -> Notes:
        """The config as a page may show it."""
        return shareable(self.config)

    @property
    def headline(self) -> str:
        return str(self.summary["headline"])

    @property
    def metric(self) -> Metric:
        """How the headline is shown."""
        return headline_named(self.headline)

    @property
    def task(self) -> str:
        return str(self.summary.get("task", "classification"))

    @property
    def task_options(self) -> type[TaskOptions]:
        """The task's declarations. A page loads no plug-in, whose task then has the defaults."""
        is_known = self.task in task_names()
        return task_options_type(self.task) if is_known else TaskOptions

    @property
    def has_labels(self) -> bool:
        """Whether each example is right or wrong, which intervals and prediction sets need."""
        return self.headline == "accuracy"

    @property
    def noise(self) -> float:
        """The standard deviation of the noise on each of a site's counts of answers."""
        return float(self.summary["privacy"].get("metrics_noise", 0))

    @property
    def guard(self) -> Notes:
        return dict(self.summary.get("guard") or {})

    def domains(self, *, seen: bool) -> dict[str, Notes]:
        """Return the scores of the domains that the model was, or was not, trained on."""
        return {
            name: each for name, each in self.summary["domains"].items() if each["seen"] == seen
        }

    def scorers(self) -> dict[str, Notes]:
        """Return every site that was asked to score the model, with `seen` for its role."""
        held_out = self.summary.get("held_out_sites", {})
        return {name: site | {"seen": False} for name, site in held_out.items()} | {
            name: site | {"seen": True} for name, site in self.summary["sites"].items()
        }

    def support(self, score: Notes) -> str:
        """Return what follows a result to say how many images it rests on."""
        return f"{'of' if self.has_labels else 'on'} {score.get('n', 0):,}"

    def domain_of(self, site: str) -> str:
        """Return a site's domain. A site that names none is a domain of its own."""
        sites = self.summary["sites"]
        known = sites[site] if site in sites else self.summary.get("held_out_sites", {}).get(site)
        return str((known or {}).get("domain") or site)

    def domain_styles(self) -> dict[str, Style]:
        """Return how each training domain is drawn, which is the same in every plot."""
        weights = defaultdict[str, float](float)
        for name, site in self.summary["sites"].items():
            weights[self.domain_of(name)] += site["weight"]
        return styles_by(weights)

    def result(self, domains: Iterable[str]) -> Estimate | None:
        """Return the headline metric over all test images of these domains."""
        chosen = set(domains)
        if not self.has_labels:
            return self._bare_headline(self.merged(chosen))
        pooled = share_of([self.summary["domains"][name] for name in sorted(chosen)], self.headline)
        sites = [site for name, site in self.scorers().items() if self.domain_of(name) in chosen]
        return self._allowing_for_noise(pooled, sites)

    def review(self, domains: Iterable[str]) -> float | None:
        """Return the share of these domains' test images that need review, where it was counted."""
        share = share_of([self.summary["domains"][name] for name in domains], "needs_review")
        return share.value if share else None

    def scored(self, *, seen: bool) -> list[str]:
        """Return the domains of that role that have a result."""
        return [name for name in self.domains(seen=seen) if self.result([name])]

    def site_result(self, site: Notes) -> Estimate | None:
        """Return the headline metric at one site."""
        if not self.has_labels:
            return self._bare_headline(site)
        return self._allowing_for_noise(share_of([site], self.headline), [site])

    def merged(self, domains: Iterable[str]) -> Notes:
        """Return the exact score of these domains together; nothing if the run kept none.

        mAP, mIoU and the like are not means over images, so the domains' own do not give it.
        """
        chosen = set(domains)
        if len(chosen) == 1:
            return dict(self.summary["domains"][chosen.pop()])
        for key, seen in (("all_seen", True), ("all_unseen", False)):
            if chosen and chosen == set(self.domains(seen=seen)):
                return dict(self.summary.get(key, {}))
        return {}

    def groups(self) -> dict[bool, Notes]:
        """Return the merged scores of the unseen domains and of the trained ones, by `seen`."""
        scores = {seen: self.merged(self.domains(seen=seen)) for seen in (False, True)}
        return {seen: score for seen, score in scores.items() if score.get("n")}

    def worst(self, *, seen: bool) -> tuple[str, Estimate] | None:
        """Return the domain of that role with the lowest result."""
        results = ((name, self.result([name])) for name in self.domains(seen=seen))
        scored = [(name, result) for name, result in results if result]
        return min(scored, key=lambda each: (each[1].value, each[0]), default=None)

    def _bare_headline(self, score: Notes) -> Estimate | None:
        value = score.get("metrics", {}).get(self.headline)
        return None if value is None or not score.get("n") else Estimate(value, score["n"])

    def _allowing_for_noise(self, pooled: Estimate | None, sites: list[Notes]) -> Estimate | None:
        if pooled is None or pooled.interval is None or not self.noise:
            return pooled
        counts = [(site.get("n", 0), site["metrics"].get(self.headline) or 0) for site in sites]
        return noised_share(pooled, [(n * p, n * (1 - p)) for n, p in counts], self.noise)


def _lines(folder: RunFolder, rounds: int) -> list[Notes]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        lines = sorted(folder.metrics(), key=lambda line: int(line["round"]))
        if len(lines) >= rounds:
            return lines
    raise InputError(f"{folder.metrics_file} is damaged or incomplete. Restore it from a copy.")


def _config(folder: RunFolder) -> Notes:
    """The config is not validated, so that a run stays readable when a method's options change."""
    try:
        return by_dotted_keys(yaml.safe_load(folder.config_file.read_bytes()))
    except (OSError, yaml.YAMLError, AttributeError, TypeError):
        raise InputError(
            f"{folder.config_file} is missing or damaged. Restore it from a copy."
        ) from None
