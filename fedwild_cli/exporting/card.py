"""The model card (Mitchell et al., 2019): what a model is for, and how far to trust it."""

import re
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from fedwild.encoders.hub import PINNED
from fedwild.runs.summary import Summary, ancestors, balanced_of, total_rounds
from fedwild.text import counted, percent
from fedwild.trust.estimates import pool
from server_app.report.cautions import cautions
from server_app.report.quality import guessing_verdict, paragraphs
from server_app.report.record import Record
from server_app.report.wording import listed, role, visible, with_interval

MOST_CLASSES_LISTED = 50
MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w)|(?<=:)//|(?<=www)\.|@")
OUTPUTS = {
    "probabilities": "Each class's probability, in the order of `classes` in `model.json`.",
    "variance": "Their variance over ensemble members or dropout passes. Else 0.",
    "epistemic": "How much those disagree, in nats. Else 0.",
    "ood_score": "How unfamiliar the image is. Larger is stranger.",
    "prediction_set": "For each class, whether it cannot be ruled out.",
    "is_ood": "The score is above its threshold.",
    "is_covariate": "It is flagged for how it looks, and what it shows seems familiar.",
    "needs_review": "A person should look: the image is unfamiliar, or the set is not one class.",
}


def model_card(about: dict[str, Any], record: Record) -> str:
    """Return the card as Markdown. It names no path."""
    environment = Environment(
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markdown) else _as_text(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"percent": percent, "listed": listed, "counted": counted}
    template = environment.from_string(Path(__file__).with_name("card.md.jinja").read_text())
    summary, earlier = record.summary, record.summary["parent"] or {}
    encoder = about.get("encoder")
    return template.render(
        about=about,
        summary=summary,
        config=record.config,
        guard=about["guard"] if "is_ood" in about["outputs"] else None,
        outputs={Markdown(name): Markdown(OUTPUTS.get(name, "")) for name in about["outputs"]},
        trained_on=sorted({*record.domains(seen=True), *earlier.get("trained_on", ())}),
        encoder=encoder and _encoder_text(encoder),
        rounds=total_rounds(summary),
        images=summary.get("head_images")
        or sum(site["train_images"] for site in summary["sites"].values()),
        verdict=guessing_verdict(summary),
        quality=paragraphs(summary),
        domains=_domains(record),
        review=record.review(summary["domains"]),
        noised=bool(record.noise),
        classes=_classes(record),
        counted_by_class=[name for name, each in summary["domains"].items() if "by_class" in each],
        cautions=cautions(record),
        privacy=_privacy(summary),
    )


class Markdown(str):
    """Our own text, which is not escaped."""


def _as_text(text: str) -> str:
    return MARKUP.sub(lambda match: "\\" + match[0], visible(text))


def _encoder_text(encoder: dict[str, Any]) -> str:
    about = pin.credit if (pin := PINNED.get(encoder["name"])) else "its own licence applies"
    return f"{encoder['name']}, {'frozen' if encoder['frozen'] else 'fine-tuned'} ({about})"


def _domains(record: Record) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "role": role(seen),
            "n": score["n"],
            "result": with_interval(result) if (result := record.result([name])) else "n/a",
            "balanced": with_interval(mean) if (mean := balanced_of(score).estimate) else "n/a",
            "metrics": score["metrics"],
        }
        for seen in (False, True)
        for name, score in record.domains(seen=seen).items()
    ]


def _classes(record: Record) -> list[dict[str, Any]]:
    """Return each class's figures over all domains' test images."""
    scores = [each["by_class"] for each in record.summary["domains"].values() if "by_class" in each]
    if not scores or len(record.summary["classes"]) > MOST_CLASSES_LISTED:
        return []

    def pooled(name: str, metric: str, support: str) -> str:
        share = pool((each[name][metric], each[name][support]) for each in scores)
        return with_interval(share) if share else "n/a"

    return [
        {
            "name": name,
            "n": sum(each[name]["n"] for each in scores),
            "sensitivity": pooled(name, "sensitivity", "n"),
            "specificity": pooled(name, "specificity", "negatives"),
        }
        for name in record.summary["classes"]
    ]


def _privacy(summary: Summary) -> dict[str, Any]:
    """The model is only as private as the least private run that it descends from."""
    reports = [summary["privacy"], *(run["privacy"] for run in ancestors(summary))]
    bare = {name for each in reports for name in each["not_covered_by_dp"]}
    return {
        **_spent(summary),
        "covered": sorted({name for each in reports for name in each["covered_by_dp"]} - bare),
        "bare": sorted(bare),
        "membership": {
            name: auroc
            for name, auroc in summary["privacy"].get("membership_auroc", {}).items()
            if auroc is not None
        },
        "simulated": not all(each["noise_is_secret"] for each in reports),
    }


def _spent(summary: Summary) -> dict[str, float]:
    """Return a bound on what a site spent in all. Runs that shared no ledger add up."""
    most = max(site["epsilon"] for site in summary["sites"].values())
    ledgers = [(most, summary["privacy"]["delta"])]
    for run in ancestors(summary):
        later = ledgers.pop() if run["same_ledgers"] else (0, 0)
        ledgers.append(max(later, (run["epsilon"], run["privacy"]["delta"])))
    spent = [each for each in ledgers if each[0]]
    return {"epsilon": float(sum(e for e, _ in spent)), "delta": sum(d for _, d in spent)}
