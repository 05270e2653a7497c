"""The privacy that was spent, and all that it does not cover."""

from collections import defaultdict
from collections.abc import Iterator

from fedwild.messages.channels import ACTIVATIONS, SAMPLES
from fedwild.runs.summary import Privacy, ancestors, stated_delta
from server_app.report.blocks import Block, Bullets, Text, note
from server_app.report.cautions import ACTIVATIONS_LEFT
from server_app.report.record import Record
from server_app.report.wording import listed

IMAGES_LEFT = {
    ACTIVATIONS: ACTIVATIONS_LEFT,
    SAMPLES: "Pictures of a few test images left the sites whose policies allow that.",
}

MEMBERSHIP_SCORES = {"ood_score": "the OOD score", "loss": "the loss"}


def blocks(record: Record) -> Iterator[Block]:
    """Yield epsilon, its limits, and how each thing that may leave a site was protected."""
    privacy = record.summary["privacy"]
    yield Text(in_words(record))
    yield from map(Text, _membership(privacy))
    yield Bullets(list(_limits(record)), "caution", "What is not covered")
    groups = defaultdict(list)
    for name in [*privacy["covered_by_dp"], *privacy["not_covered_by_dp"]]:
        description = privacy["descriptions"].get(name)
        groups[_protection(privacy, name)].append(
            f"{description} ({name})" if description else name
        )
    yield from (Bullets(items, title=title) for title, items in groups.items())
    unsent = "samples" in record.summary and SAMPLES not in privacy["not_covered_by_dp"]
    but = ", but for samples, which no site sent" if unsent else ""
    yield note(
        f"These are all that the run could ask for{but}; a site may have sent less. "
        "“fedwild audit” lists exactly what left a site, from its own log."
    )


def in_words(record: Record) -> str:
    """Return how much was spent, and on what."""
    privacy = record.summary["privacy"]
    if record.settings.get("data.pool"):
        return "This run pooled all sites' images in one place, as a baseline. None stayed home."
    images = " ".join(
        text for name, text in IMAGES_LEFT.items() if name in privacy["not_covered_by_dp"]
    )
    if not privacy["covered_by_dp"]:
        text = (
            f"{images} Nothing that left was differentially private."
            if images
            else "No image left its site, but nothing that did leave was differentially private."
        )
        parents = [(run["epsilon"], run["privacy"]["delta"]) for run in ancestors(record.summary)]
        earlier, delta = max(parents, default=(0, 0))
        if earlier:
            text += (
                " That is this run; in those that it began from, sites spent "
                f"ε = {earlier:.2f} at δ = {delta:g}."
            )
        return text
    spent = [site["epsilon"] for site in record.summary["sites"].values()]
    least, most = f"{min(spent):.2f}", f"{max(spent):.2f}"
    covered = (
        f"That covers only part of what left: {listed(privacy['covered_by_dp'], 8)}."
        if privacy["not_covered_by_dp"]
        else "That covers everything that this run sent about the images."
    )
    images = images or "No image left its site."
    spenders = [site for site in record.summary["sites"].values() if site["epsilon"]]
    stated = sorted({stated_delta(record.summary, site) for site in spenders}) or [privacy["delta"]]
    deltas = " or ".join(f"{each:g}" for each in stated)
    deltas += " (the table of sites says which)" * (len(stated) > 1)
    return (
        f"{images} Each training site has spent ε = {least}"
        f"{'' if least == most else f' to {most}'} at δ = {deltas}, counting its "
        f"earlier runs on the same data; lower is more private. {covered}"
    )


def _membership(privacy: Privacy) -> Iterator[str]:
    if "membership_auroc" not in privacy:
        return
    errors = privacy["membership_error"]
    figures = [
        f"{auroc:.2f} ± {2 * (errors[name] or 0):.2f} from {MEMBERSHIP_SCORES[name]}"
        for name, auroc in privacy["membership_auroc"].items()
        if auroc is not None
    ]
    if not figures:
        yield "No site sent the counts that show whether the model gives its training images away."
        return
    yield (
        "Can someone with the model tell whether an image was trained on? The membership AUROC is "
        f"{' and '.join(figures)}, where 0.5 is a coin toss and 1 is certainty. It compares each "
        "site's training images with its other images. Stronger attacks than these exist."
    )


def _limits(record: Record) -> Iterator[str]:
    privacy = record.summary["privacy"]
    if "weights" in (bare := privacy["not_covered_by_dp"]):
        yield (
            "The model is not differentially private. It, and the updates that sites sent, can "
            "reveal things about the training images."
            + (" The private recipe covers them." if record.has_labels else "")
        )
    if record.samples_file:
        yield "The samples on this page are real test images. Nothing hides what they show."
    if "metrics" in bare:
        yield "The results on this page are exact counts of the sites' images, with no noise."
    if privacy["covered_by_dp"]:
        yield "ε protects one image, not one person. For a person with ten, it is about tenfold."
        if not privacy.get("division_is_covered"):
            yield "ε is understated: the images were split by a rule under which one moves others."
        if not privacy["noise_is_secret"]:
            yield "This simulation's noise came from the seed, so it protects no one."
    if record.summary["parent"]:
        yield "This run began from another run's model, which is only as private as that run was."
    yield "A site's name, domain, device, refusals and response times are never hidden."


def _protection(privacy: Privacy, channel: str) -> str:
    noised, masked = channel in privacy["covered_by_dp"], channel in privacy["masked"]
    if noised:
        return f"Covered by ε: the server sees these noised{', and summed' if masked else ''}"
    seen = "only their sum over sites" if masked else "these exactly, for each site"
    return f"Not covered: the server sees {seen}"
