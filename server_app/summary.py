"""A finished run's summary, and its tables in plain text."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple, cast

from fedwild.config.schema import Config, Trait, task_options_type
from fedwild.documents import Notes
from fedwild.levels import FULL_LEVEL, PRUNING_RATIOS
from fedwild.messages.channels import SAMPLES, ChannelSpec
from fedwild.methods.dp_descriptors import STEP as DESCRIBING
from fedwild.runs.summary import (
    Findings,
    Privacy,
    Score,
    Summary,
    TrainingSite,
    better_than_guessing,
    stated_delta,
)
from fedwild.tasks.metric_names import by_target, main_metrics, metric_named
from fedwild.tasks.volumes.options import VolumeOptions
from fedwild.text import percent, table
from models.pruning import count_parameters, narrow_widths
from server_app.report.quality import quality_lines
from server_app.report.sections.own_sites import joining_text
from server_app.scenarios import scenario_findings, scenario_remarks
from strategies.sites.federation import SiteFederation

MOST_SITES_IN_TERMINAL = 20
OF_ROUNDS = ("Rounds", "Weight")


class Table(NamedTuple):
    """Cells ready to show."""

    header: list[str]
    rows: list[list[str]]


def summarise(
    run: str,
    federation: SiteFederation,
    lines: Sequence[Notes],
    findings: Notes,
    warnings: list[str],
    earlier: Sequence[ChannelSpec] = (),
) -> Summary:
    """Return the contents of `summary.json`. `earlier` is what a plan's other steps sent."""
    config, findings = federation.config, dict(findings)
    site_scores = {
        name: cast(Score, {key: value for key, value in score.items() if key != "seen"})
        for name, score in findings.pop("site_metrics").items()
    }
    sites = {
        site.name: {
            "domain": site.domain,
            "level": site.level,
            "train_images": round(site.count),
            "rounds_joined": site.rounds_joined,
            "parameters": _parameters(federation, site.level),
            "bytes_up": site.bytes_up,
            "bytes_down": site.bytes_down,
            "exchanges": site.exchanges,
            "weight": site.weight,
            "epsilon": site.epsilon,
            "delta": site.delta,
            "cpu_seconds": round(site.cpu_seconds, 3) or None,
            "peak_memory_mb": site.peak_memory_mb or None,
            **site_scores[site.name],
            **({"device": site.device} if site.device else {}),
        }
        for site in federation.members()
    }
    summary: Summary = {
        "run": run,
        "recipe": config.recipe,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "simulated": federation.is_simulated,
        "rounds": sum(bool(line["contributed"]) for line in lines),
        "classes": federation.registry.classes,
        "task": config.task,
        "headline": federation.task.headline,
        "new_site": None,
        **cast(Findings, findings | scenario_findings(config)),
        "sites": cast(dict[str, TrainingSite], sites),
        "held_out_sites": {
            site.name: {
                "domain": site.domain,
                "epsilon": site.epsilon,
                "delta": site.delta,
                **site_scores[site.name],
            }
            for site in federation.registry.everyone()
            if site.held_out
        },
        "absent": federation.absent(),
        "privacy": findings.get("privacy", {})
        | _privacy(federation, findings.get("samples", {}).get("sent_by", []), earlier),
        "warnings": warnings,
    }
    summary["better_than_guessing"] = better_than_guessing(summary)
    return summary


def domain_table(summary: Summary) -> Table:
    """Return the results by domain, unseen ones first, then those on foreign inputs."""
    scores = sorted(summary["domains"].items(), key=lambda item: item[1]["seen"])
    if sum(score["seen"] for _, score in scores) > 1:
        scores.append(("(all together)", summary["all_seen"]))
    metrics = main_metrics(summary["headline"], (score["metrics"] for _, score in scores))
    headline = summary["headline"]
    before = ["Shared model"] * any("shared_metrics" in score for _, score in scores)
    rows = [
        [
            name,
            "trained on" if score["seen"] else "unseen",
            str(score["n"]),
            *(metric.text(score["metrics"].get(key)) for key, metric in metrics.items()),
            *(percent(score.get("shared_metrics", {}).get(headline)) for _ in before),
            *(percent(score["metrics"].get(key)) for key in ("needs_review", "flagged")),
        ]
        for name, score in scores
    ]
    blanks = [""] * (len(metrics) + len(before) + 1)
    rows += [
        [name, "should be flagged", str(score["n"]), *blanks, percent(score["flagged"])]
        for name, score in summary.get("ood", {}).items()
    ]
    noised = " (noised)" if summary["privacy"]["metrics_noise"] else ""
    examples = f"{task_options_type(summary['task']).example_noun.capitalize()}s"
    figures = [examples, *(metric.title for metric in metrics.values()), *before]
    titles = [title + noised for title in figures]
    return Table(["Domain", "Role", *titles, "Needs review", "Flagged"], rows)


def target_table(summary: Summary) -> Table:
    """Return each target's own headline. It has no rows unless the run has several targets."""
    groups = {"Unseen": summary.get("all_unseen"), "Trained on": summary["all_seen"]}
    columns = {title: score["metrics"] for title, score in groups.items() if score}
    rows = []
    for target, (name, *_) in by_target(next(iter(columns.values()), ())).items():
        metric = metric_named(name.removeprefix(f"{target}_"))
        rows.append([target, metric.title, *(metric.text(each[name]) for each in columns.values())])
    return Table(["Target", "Metric", *columns], rows)


def site_table(summary: Summary) -> Table:
    """Return each site's part in the run."""
    header = ["Site", "Level", "Parameters", "Rounds", "Weight", "MB sent", "Epsilon", "Delta"]
    rows = [
        [
            name,
            str(site["level"]),
            f"{site['parameters']:,}",
            str(site["rounds_joined"]),
            f"{site['weight']:.3f}",
            f"{site['bytes_up'] / 1e6:.1f}",
            f"{site['epsilon']:.2f}" if site["epsilon"] else "-",
            f"{stated_delta(summary, site):g}" if site["epsilon"] else "-",
        ]
        for name, site in summary["sites"].items()
    ]
    kept = [at for at, title in enumerate(header) if summary["rounds"] or title not in OF_ROUNDS]
    return Table([header[at] for at in kept], [[row[at] for at in kept] for row in rows])


def remarks(summary: Summary) -> Iterator[str]:
    """Yield what a reader of the tables must know."""
    yield from _shift_remarks(summary.get("shift", {}))
    if groups := summary.get("fedmtl", {}).get("groups"):
        yield f"Targets that share an encoder: {' | '.join(map(', '.join, groups))}."
    yield from scenario_remarks(summary)
    if summary["task"] in (VolumeOptions.name, "segmentation", "detection"):
        yield "Each site's state folder has each case's scores, in cases.csv and worst_cases.png."
    if summary.get("samples", {}).get("images"):
        yield "report.html shows real test images. `fedwild report RUN --no-samples` omits them."
    privacy = summary["privacy"]
    if noise := privacy["metrics_noise"]:
        yield (
            f"The results are noised: a training site's counts of right and wrong answers are off "
            f"by about {noise:.0f}. With under {10 * noise:.0f} test images, they say little."
        )
    if privacy["masked"]:
        yield f"The server saw only the sum over sites of: {', '.join(privacy['masked'])}."
    if not privacy["covered_by_dp"]:
        yield "Nothing that left the sites was differentially private."
        return
    if privacy["not_covered_by_dp"]:
        yield (
            f"Epsilon covers only: {', '.join(privacy['covered_by_dp'])}. "
            f"It does not cover: {', '.join(privacy['not_covered_by_dp'])}."
        )
    if not privacy.get("division_is_covered"):
        yield (
            "Epsilon is understated: under data.split_rule=balanced, one image can move others "
            "between splits."
        )
    if not privacy["noise_is_secret"]:
        yield "This simulation's privacy noise comes from the seed, and is not secret."


def result_lines(summary: Summary) -> list[str]:
    """Return what the terminal shows at the end of a run."""
    lines = (
        ["", *table(*site_table(summary))]
        if len(summary["sites"]) <= MOST_SITES_IN_TERMINAL
        else []
    )
    lines += ["", *remarks(summary), ""]
    if (targets := target_table(summary)).rows:
        lines += [*table(*targets), ""]
    lines += [*table(*domain_table(summary)), ""]
    closing = [*filter(None, [joining_text(summary)]), *quality_lines(summary)]
    return [*lines, *closing, ""] if closing else lines


def _shift_remarks(shift: Notes) -> Iterator[str]:
    if (
        "found_domains" not in shift
        or len(shift["found_domains"]["value"]) > MOST_SITES_IN_TERMINAL
    ):
        return
    blurred, groups = shift["too_small_to_compare"]["value"], defaultdict(list)
    for site, domain in shift["found_domains"]["value"].items():
        if domain and site not in blurred:
            groups[domain].append(site)
    listed = " | ".join(", ".join(sites) for sites in groups.values())
    if len(groups) > 1:
        yield f"Sites as their DP descriptors group them: {listed}."
    elif sum(map(len, groups.values())) > 1:
        yield f"Sites that their DP descriptors cannot tell apart: {listed}."
    if blurred:
        yield f"Too few images to compare through the descriptors' noise: {', '.join(blurred)}."


def _parameters(federation: SiteFederation, level: int) -> int:
    if level == FULL_LEVEL or not federation.config.providers(Trait.PRUNES):
        return sum(each.numel() for each in federation.model_spec.skeleton().parameters())
    plan = federation.model_spec.plan()
    return count_parameters(plan, narrow_widths(plan, PRUNING_RATIOS[level]))


def channels_used(config: Config) -> list[ChannelSpec]:
    """Return what a run asks the sites for. One that learns nothing asks for no descriptors."""
    idle = set() if config.rounds else {"train"}
    if not (config.rounds or config.providers(Trait.SOLVES_HEAD)):
        idle.add(DESCRIBING)
    return [spec for spec in config.channels().values() if spec.step not in idle]


def _privacy(
    federation: SiteFederation, sent_samples: Sequence[str], earlier: Sequence[ChannelSpec]
) -> Privacy:
    config = federation.config
    covered = {name for method in config.methods.values() for name in method.privatises(config)}
    only_dp = config.providers(Trait.NOISES_STATISTICS)
    was_sent = {SAMPLES: bool(sent_samples), "classes": bool(federation.registry.classes)}
    was_sent["left_out_scores"] = not config.providers(Trait.MASKS_SUMS)
    was_sent |= dict.fromkeys(["left_out_weights", "left_out_score"], was_sent["left_out_scores"])
    was_sent["value_sums"] = bool(config.rounds)
    specs = {spec.name: spec for spec in [*earlier, *channels_used(config)]}
    about_records = [
        name
        for name, spec in specs.items()
        if not spec.public
        and not (spec.optional and only_dp and name not in covered)
        and was_sent.get(name, True)
    ]
    deltas = [site.delta for site in federation.members() if site.delta]
    masks = config.providers(Trait.MASKS_SUMS)
    return {
        "masked": [name for name, spec in specs.items() if spec.summed and masks],
        "metrics_noise": config.metrics_noise(),
        # An epsilon holds at any larger delta, so every site's holds at this one.
        "delta": max(deltas, default=config.privacy.delta),
        "division_is_covered": config.data.split_rule == "hashed",
        "noise_is_secret": not federation.is_simulated or config.data.path is not None,
        "covered_by_dp": [name for name in about_records if name in covered],
        "not_covered_by_dp": [name for name in about_records if name not in covered],
        "descriptions": {name: specs[name].description for name in about_records},
    }
