"""The model card of an exported model of volumes. It names no path."""

from collections.abc import Iterator, Sequence

from fedwild.documents import Notes
from fedwild.runs.summary import Score, balanced_of, total_rounds
from fedwild.text import counted, percent
from fedwild_cli.exporting.card import MARKUP
from server_app.report.cautions import cautions, first_cautions
from server_app.report.quality import guessing_verdict
from server_app.report.record import Record
from server_app.report.wording import listed, role, visible, with_interval

Lines = Iterator[str]


def volume_card(about: Notes, record: Record | None) -> str:
    """Return the card as Markdown. A site's own copy of a model has no `record`."""
    parts = _opening(about, record), _results(about, record), _limits(about, record), _use(about)
    return "\n".join(line for part in parts for line in part)


def _opening(about: Notes, record: Record | None) -> Lines:
    kind = "gives each voxel of a scan" if "mask_values" in about else "gives each scan"
    yield "# Model card\n"
    yield (
        f"This model {kind} one of its classes. It was trained by federated learning with FedWild "
        f"{about['fedwild']}.\n"
    )
    warnings = [*first_cautions(record), guessing_verdict(record.summary)] if record else []
    yield from (f"**{_text(each)}**\n" for each in warnings if each)
    classes = about["classes"]
    if "mask_values" in about:
        pairs = zip(classes, about["mask_values"], strict=True)
        classes = [f"{name} (value {value})" for name, value in pairs]
    rows = [
        ["Classes", listed(classes, 50)],
        ["Model", f"{about['model']}, with {about['parameters']:,} trained parameters"],
    ]
    if about.get("positive"):
        point = about["guard"]["decision"]
        rule = f"the probability of {' or '.join(about['positive'])} is {point['threshold']:.4g}"
        rows.append(["Operating point", f"Positive if {rule} or more"])
    if record:
        sites = record.summary["sites"].values()
        scans = counted(sum(site["train_images"] for site in sites), "scan")
        rounds = counted(total_rounds(record.summary), "round")
        rows.append(
            ["Training", f"{rounds}; the last run had {counted(len(sites), 'site')} and {scans}"]
        )
    rows += [["Run", about["run"]], ["Weights' SHA-256 stamp", about["weights_hash"]]]
    yield from _table(["", ""], rows)
    yield "## Intended use\n"
    yield (
        "Use it on scans like those that it was trained on, and have a person check its answers. "
        "Measure it on labelled scans from your own site before you rely on it there. It has had "
        "no clinical or safety validation, and must not decide alone about people.\n"
    )


def _results(about: Notes, record: Record | None) -> Lines:
    yield "## Results\n"
    if record is None:
        yield (
            "**This is one site's copy, and comes without results.** Ask the operator for the "
            "run's report, or measure the model with `fedwild evaluate`.\n"
        )
        return
    segments = "mask_values" in about
    head = ["Dice", "Dice by scan", "HD95 in mm", "Flagged"]
    head = head if segments else ["Balanced accuracy", "Needs review", "Flagged", "Coverage"]
    rows = [
        [name, role(seen), score["n"], *(_of_masks if segments else _of_classes)(score)]
        for seen in (False, True)
        for name, score in record.domains(seen=seen).items()
    ]
    yield "These are the run's figures, on test scans that it did not train or calibrate on. " + (
        "Dice is the overlap of the predicted and true masks, and HD95 the distance within which "
        "95% of each surface lies from the other. Sites with few scans send no averages by scan.\n"
        if segments
        else "Brackets hold 95% intervals. A scan needs review if it is flagged as unfamiliar, or "
        "its prediction set is not one class. Coverage is how often the set held the true class.\n"
    )
    yield from _table(["Domain", "Role", "Scans", *head], rows)


def _of_masks(score: Score) -> list[str]:
    metrics = score["metrics"]
    distance = "n/a" if metrics.get("hd95") is None else f"{metrics['hd95']:.1f}"
    dice, by_scan, flagged = (percent(metrics.get(e)) for e in ("dice", "case_dice", "flagged"))
    return [dice, by_scan, distance, flagged]


def _of_classes(score: Score) -> list[str]:
    balanced = with_interval(mean) if (mean := balanced_of(score).estimate) else "n/a"
    shares = (score["metrics"].get(name) for name in ("needs_review", "flagged", "coverage"))
    return [balanced, *map(percent, shares)]


def _limits(about: Notes, record: Record | None) -> Lines:
    yield "## Limits\n"
    if record:
        yield from (f"- {_text(e)}" for e in cautions(record) if e not in first_cautions(record))
    if "is_ood" in about["outputs"]:
        guard = about["guard"]
        sets = f"Prediction sets aim to hold {percent(guard['target_coverage'])} of true classes."
        masks = "A scan that is not flagged can still get a wrong mask, so check every one."
        yield (
            f"- The detector aims to flag {percent(guard['false_alarms'])} of familiar scans, and "
            f"misses some unfamiliar ones. {masks if 'mask_values' in about else sets} The "
            f"thresholds were set on {counted(guard['calibration_images'], 'scan')}, and are not "
            "guaranteed for one site or at a new site."
        )
    else:
        yield "- Nothing flags an unfamiliar scan, so a person must check every answer."
    if "margin" in (decision := about["guard"].get("decision", {})):
        yield (
            f"- The masks in `margins/` aim to hold, on average, {1 - decision['risk']:.0%} of a "
            "scan's structures. That is no promise for one scan, or at a new site."
        )
    yield (
        f"- The network sees voxels of {_by(about['input']['spacing'])} mm, and will miss "
        "structures that span only a few of them."
    )
    yield "- Quantising, pruning or retraining the model voids every figure here.\n"
    yield "## Privacy\n"
    yield (
        "**The model is not differentially private.** Whoever has this file may learn things about "
        "the training scans from it.\n"
    )
    privacy: Notes = {**record.summary["privacy"]} if record else {}
    for name, auroc in privacy.get("membership_auroc", {}).items():
        if auroc is not None:
            yield (
                f"By its {_text(name)}, a training scan is told from a site's other scans with an "
                f"AUROC of {auroc:.2f}, where 0.5 is chance. Stronger attacks exist.\n"
            )
    if bare := privacy.get("not_covered_by_dp"):
        yield f"These left the sites without noise in the last run: {_text(listed(bare, 50))}.\n"


def _use(about: Notes) -> Lines:
    spec, segments = about["input"], "mask_values" in about
    yield "## Running it\n"
    yield "```sh\npip install onnxruntime nibabel"
    yield f"python predict.py SCAN.nii.gz...{' --out masks' * segments}\n```\n"
    yield (
        "`predict.py` reads NIfTI, and refuses DICOM and sheared axes. Several modalities are a "
        "fourth axis, or files named `NAME_0000`, `NAME_0001` and so on, in the order of training. "
        + "Each mask has its scan's geometry, and the values in the table above. "
        * segments
        + f"`model.onnx` alone takes one patch of {_by(spec['patch'])} voxels, whose axes run to "
        f"the patient's right, front and head, and gives `{'`, `'.join(about['outputs'])}`. "
        "Before that, `predict.py` resamples each modality and scales it as follows.\n"
    )
    rules = (
        "Clipped to {low:g} and {high:g} HU, less {mean:g}, over {deviation:g}".format(**window)
        if window
        else "Standardised by the mean and deviation of the scan's voxels that are not 0"
        for window in spec["windows"]
    )
    yield from _table(["Modality", "Values"], [*enumerate(rules)])
    gaps = ", and ".join(f"{gap:.1e} in its {name}" for name, gap in about["agreement"].items())
    yield f"On made-up input, it differed from `fedwild predict` by {_text(gaps)}.\n"


def _table(head: Sequence[str], rows: Sequence[Sequence[object]]) -> Lines:
    for row in (head, ["---"] * len(head), *rows):
        yield f"| {' | '.join(_text(str(cell)) for cell in row)} |"
    yield ""


def _text(text: str) -> str:
    """Names come from the sites, and must not become markup."""
    return MARKUP.sub(lambda match: "\\" + match[0], visible(text))


def _by(sizes: Sequence[float]) -> str:
    return " x ".join(f"{each:g}" for each in sizes)
