"""The model card (Mitchell et al., 2019): what a model is for, and how far to trust it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from fedwild.config.schema import Config, Need
from fedwild.documents import Notes
from fedwild.encoders.hub import PINNED
from fedwild.runs.summary import Summary, ancestors, balanced_of, total_rounds
from fedwild.tasks.metric_names import CLINICAL, TARGETS, metric_named, task_metrics
from fedwild.text import counted, percent
from fedwild.trust.estimates import Estimate, wilson
from server_app.report.answers import answers
from server_app.report.cautions import cautions, first_cautions
from server_app.report.quality import guessing_verdict, paragraphs
from server_app.report.record import Record
from server_app.report.sections.clinical import group_title
from server_app.report.wording import listed, role, visible, with_interval

MOST_CLASSES_LISTED = 50
MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w)|(?<=:)//|(?<=www)\.|@")
OUTPUTS = {
    "probabilities": "Each class's or finding's probability, in the order of `model.json`.",
    "findings": "For each finding, whether it reaches its threshold.",
    "positive": "The operating point's answer.",
    "positive_probability": "The probability that is held against the operating point's threshold.",
    "value": "The number, in the unit of the training labels.",
    "interval": "The two ends of a range that should hold the true number.",
    "variance": "The probabilities' variance over ensemble members or dropout passes. Else 0.",
    "epistemic": "How much those disagree, in nats. Else 0.",
    "ood_score": "How unfamiliar the image is. Larger is stranger.",
    "prediction_set": "For each class, whether it cannot be ruled out.",
    "is_ood": "The score is above its threshold.",
    "is_covariate": "It is flagged for how it looks, and what it shows seems familiar.",
    "pixel_scores": "Each class's probability, on the model's own coarse grid.",
    "mask": "Each pixel's class, at the input's size.",
    "margins": "For each class, the pixels that cannot be ruled out.",
    "boxes": "Left, top, right and bottom in the input's pixels, the surest first.",
    "box_classes": "Each box's class, in the order of `model.json`.",
    "box_scores": "Each box's confidence.",
    "is_sure": "The box reaches the run's threshold. The others are only within the margin.",
    "joints": "Each joint's x and y in the input's pixels, in the order of `model.json`.",
    "joint_scores": "How sure each joint's place is.",
    "embedding": "A vector of length 1. The dot product of two says how alike they are.",
    "needs_review": "A person should look: the image is unfamiliar, or the set is not one class.",
}


KINDS = {
    "classification": "gives each image one of its classes",
    "multilabel": "gives each image a probability for each of its findings",
    "regression": "gives each image a number",
    "detection": "finds objects in an image, and gives each a box and a class",
    "segmentation": "gives each pixel of an image one of its classes",
    "pose": "places the joints of the one person in an image",
    "face": "gives each face an embedding, near those of the same person",
    "reid": "gives each image of a person an embedding, near those of the same person",
    "representation": "gives each image an embedding",
    "pointcloud": "gives each point cloud one of its classes",
}
OF_A_MAP = "Its value at each pixel of the input."


def model_card(
    about: dict[str, Any], config: Config, record: Record | None, at_site: Notes | None = None
) -> str:
    """Return the card as Markdown. It names no path. `at_site` is a site's `results.json`."""
    environment = Environment(
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markdown) else _as_text(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "percent": percent,
        "listed": listed,
        "counted": counted,
        "as_markdown": Markdown,
    }
    template = environment.from_string(Path(__file__).with_name("card.md.jinja").read_text("utf-8"))
    encoder = about.get("encoder")
    return template.render(
        about=about,
        sliced=record
        and not all(config.holds_full_model(e["level"]) for e in record.summary["sites"].values()),
        at_site=at_site and at_site | {"rows": _class_rows(at_site)},
        model=config.model.name,
        kind=KINDS.get(config.task, f"does the task {config.task}"),
        class_title=config.task_options.class_nouns[1].capitalize(),
        is_of_whole_images=Need.WHOLE_IMAGE in config.task_options.meets(),
        has_sets="variance" in about["outputs"],
        guard=about["guard"] if "is_ood" in about["outputs"] else None,
        outputs={
            Markdown(name): Markdown(OUTPUTS.get(name, OF_A_MAP * (name in TARGETS)))
            for name in about["outputs"]
        },
        encoder=encoder and _encoder_text(encoder),
        **(_results(record) if record else {"summary": None}),
    )


def _results(record: Record) -> dict[str, Any]:
    summary, earlier = record.summary, record.summary["parent"] or {}
    return {
        "summary": summary,
        "trained_on": sorted({*record.domains(seen=True), *earlier.get("trained_on", ())}),
        "rounds": total_rounds(summary),
        "images": summary.get("head_images")
        or sum(site["train_images"] for site in summary["sites"].values()),
        "verdict": guessing_verdict(summary),
        "first_cautions": first_cautions(record),
        "quality": paragraphs(summary),
        "answers": answers(record),
        "headline": record.metric.title,
        "domains": _domains(record),
        "metrics": {
            name: metric_named(name, record.task)
            for name in task_metrics(each["metrics"] for each in summary["domains"].values())
        },
        "review": record.review(summary["domains"]),
        "noised": bool(record.noise),
        "classes": {
            group_title(record, k): _class_rows(each) for k, each in record.groups().items()
        },
        "cautions": [each for each in cautions(record) if each not in first_cautions(record)],
        "privacy": _privacy(summary),
    }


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


def _class_rows(score: Mapping[str, Any]) -> list[list[str]]:
    """Return the figures of the operating point and of each class."""
    rows = [("(positive)", score["decision"])] if "decision" in score else []
    by_class = score.get("by_class", {})
    if len(by_class) <= MOST_CLASSES_LISTED:
        rows += (each for each in by_class.items() if "sensitivity" in each[1])

    def cell(row: Notes, name: str) -> str:
        if (value := row.get(name)) is None:
            return "n/a"
        support = row["n" if name == "sensitivity" else "negatives"]
        ends = row["intervals"][name] if "intervals" in row else wilson(value, support or 1).ends
        return with_interval(Estimate(value, row["n"], (ends[0], ends[1])))

    return [[label, row["n"], *(cell(row, name) for name in CLINICAL[:5])] for label, row in rows]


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
