"""What each site found out for itself: whether joining paid, and what is odd in its data."""

from collections.abc import Iterator

from fedwild.documents import Notes
from fedwild.runs.summary import Summary
from fedwild.tasks.metric_names import metric_named
from fedwild.text import percent
from server_app.report.blocks import Block, Name, Ranged, Rows, Table, Text, note
from server_app.report.record import Record
from server_app.report.wording import listed

PROBLEMS = {
    "likely_wrong": "Likely wrong labels",
    "near_duplicates": "Near-duplicates",
    "outliers": "Outliers",
}


def _comparisons(summary: Summary) -> tuple[str, dict[str, Notes]]:
    """Return the metric that a reader should go by, and each site's figures in it."""
    told = {
        k: site["joining"]["metrics"] for k, site in summary["sites"].items() if "joining" in site
    }
    known: Notes = next(iter(told.values()), {})
    name = "balanced_accuracy" if "balanced_accuracy" in known else summary["headline"]
    return name, {site: each[name] for site, each in told.items()}


def joining_text(summary: Summary) -> str | None:
    """Return whether joining paid, if the sites measured that."""
    name, sites = _comparisons(summary)
    if not sites:
        return None
    alone, joined = (
        sum(each[k] for each in sites.values()) / len(sites) for k in ("alone", "joined")
    )
    gained = [site for site, each in sites.items() if each["low"] > 0]
    lost = [site for site, each in sites.items() if each["high"] < 0]
    clear = [
        f"a clear {change} for {listed(own)}"
        for change, own in (("gain", gained), ("loss", lost))
        if own
    ]
    return (
        f"On their own test images, the sites average {percent(alone)} {metric_named(name).label} "
        f"alone, and {percent(joined)} by joining. That is "
        f"{', and '.join(clear) or 'within chance at each site'}."
    )


def joining(record: Record) -> Iterator[Block]:
    """Yield each site's score alone and with the federation."""
    if not (text := joining_text(record.summary)):
        return
    name, sites = _comparisons(record.summary)
    rows: Rows = []
    for site, each in sites.items():
        own = record.summary["sites"][site]
        weight, gain = own["joining"]["own_weight"], each["joined"] - each["alone"]
        ends = " to ".join(f"{100 * each[end]:+.0f}" for end in ("low", "high"))
        rows.append(
            (
                Name(site, f"{own['n']:,} test images"),
                percent(each["alone"]),
                percent(each["shared"]),
                Ranged(
                    percent(each["joined"]),
                    f"{weight:.0%} its own head" if weight else "the shared model",
                ),
                Ranged(f"{100 * gain:+.1f}", ends),
            )
        )
    yield Text(text)
    header = ["Site", "Alone", "Shared model", "What it uses", "Gain in points"]
    yield Table(header, rows, metric_named(name).title)
    alone = (
        "Alone is the same model, trained on the site's own images for as many steps."
        if "refits" in record.settings.get("methods", ())
        else "Alone is the same public encoder with a head from the site's own images. Where "
        "cross-validation on a site's other images shows a clear gain, it also gets a head that "
        "leans towards its own data, in personal/ in its state folder."
    )
    yield note(
        f"{alone} The range is a 95% interval from resampling its test patients. These figures "
        "say nothing of images from elsewhere, or of classes that the site lacks, which only "
        "joining can teach."
    )


def problems(record: Record) -> Iterator[Block]:
    """Yield the counts of each site's odd images, and any shortcut."""
    if found := record.summary.get("site_shortcut"):
        yield Text(shortcut_text(found), "caution")
    rows: Rows = [
        (Name(name), *(f"{counts[key]:,}" for key in ("images", *PROBLEMS)))
        for name, site in record.scorers().items()
        if (counts := site.get("data_problems"))
    ]
    if rows:
        yield Table(["Site", "Images", *PROBLEMS.values()], rows)
        yield note(
            "Each site has the files' names in its own state folder, in suspects.csv, "
            "near_duplicates.csv and outliers.csv. They are for a person to look at: a label that "
            "the model doubts may be right, and about 1 familiar image in 20 counts as an outlier."
        )


def shortcut_text(found: Notes) -> str:
    """Return the warning that the site alone predicts the label."""
    ranked = sorted(found["domains"].items(), key=lambda each: each[1])
    (low, least), (high, most) = ranked[0], ranked[-1]
    fact = (
        f"“{found['label']}” is {most:.0%} of the test images at {high} and {least:.0%} at {low}, "
        f"so the site alone gives an AUROC of {found['score']:.0%}"
        if found["label"]
        else f"the mean value is {most:.3g} at {high} and {least:.3g} at {low}, so the site alone "
        f"explains {found['score']:.0%} of the variance"
    )
    return (
        f"The site alone predicts the label: {fact}. The model may have learnt the scanner in "
        "place of the condition. Go by the results at single sites and at unseen ones."
    )
