"""Says to people which kind of drift was seen, and what to do."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from fedwild.methods.drift import SMALLEST_WINDOW
from fedwild.text import percent, printable, table

Result = dict[str, Any]
MOST_ROWS = 20
SMALL_REFERENCE = 100


def local_lines(result: Result, run: str) -> Iterator[str]:
    """Yield the verdict, the advice, and then the evidence."""
    yield from map(printable, [*_verdict(result), *_advice(result, shlex.quote(run))])
    if windows := result["windows"]:
        header = ["Test", "Window", "Errors", "p", "Alarm at", "Alarm"]
        yield from ["", *table(header, list(map(_row, windows[-MOST_ROWS:])))]
    yield from ["", *map(printable, _counts(result))]


def federation_lines(result: Result, retrain_command: Sequence[str]) -> Iterator[str]:
    """Yield the verdict, and each site's answer."""
    sites = result["sites"]
    alarmed = [name for name, site in sites.items() if site and _kind(site)]
    answered = sum(map(bool, sites.values()))
    if alarmed:
        yield f"ALARM at {len(alarmed)} of the {answered} sites that answered."
    elif tested := sum(map(_has_tested, sites.values())):
        some = f"{tested} of " * (tested < answered)
        yield f"No drift found at {some}the {answered} sites that answered."
        if some:
            yield "The others have tested nothing yet."
        yield from _untested(sites)
    else:
        yield "Nothing tested yet: no site has as many new images as the run's drift.window."
    if alarmed and retrain_command:
        yield "Once those sites hold only labels that are still right, retrain and recalibrate:"
        yield printable(f"  {shlex.join(retrain_command)}")
    rows = [[name, *_site_cells(site)] for name, site in sites.items()]
    yield from ["", *table(["Site", "Windows", "Alarm"], rows)]


def _has_tested(site: Result | None) -> bool:
    """A site that withholds its counts of windows is taken at its word."""
    return site is not None and any((site["windows_tested"] or {"": 1}).values())


def _untested(sites: dict[str, Result | None]) -> Iterator[str]:
    counts = {name: site["windows_tested"] for name, site in sites.items() if site}
    if names := [name for name, each in counts.items() if each and not each["concept"]]:
        yield printable(f"Concept drift is untested at: {', '.join(names)}.")


def _kind(found: Result) -> str:
    kinds = [key.replace("_", " ") for key in ("input_shift", "concept_drift") if found[key]]
    return " and ".join(kinds)


def _site_cells(site: Result | None) -> list[str]:
    if site is None:
        return ["n/a", "no answer"]
    tested = site["windows_tested"]
    return [str(tested["input"]) if tested else "n/a", _kind(site) or "none"]


def _verdict(result: Result) -> Iterator[str]:
    inputs, concept = result["tests"]["input"], result["tests"]["concept"]
    if result["alarm"]:
        yield f"ALARM: {_kind(result)}."
    elif concept["windows_tested"]:
        yield "No drift found."
    elif inputs["windows_tested"]:
        yield "No input shift found. Concept drift is untested: it needs a window with labels."
    else:
        yield f"Nothing tested yet: {inputs['waiting']} of {result['window']} images for a window."
    if window := inputs["first_alarm"]:
        yield f"The images differ from the reference's, as window {window['number']} first showed."
    if window := concept["first_alarm"]:
        mistakes = ", ".join(
            f"'{m['true']}' taken for '{m['predicted']}' ({m['n']})" for m in window["mistakes"]
        )
        yield (
            f"The model erred on {percent(window['error'])} of window {window['number']}, against "
            f"{percent(result['reference']['error'])} of the reference."
            + f" Most often: {mistakes}."
            * bool(mistakes)
        )
    if concept["relabelled"]:
        yield f"{concept['relabelled']:,} images that were seen before now have another label."


def _advice(result: Result, run: str) -> Iterator[str]:
    retrain = f"  fedwild run --from {run} --out NEW"
    if result["input_shift"] and result["concept_drift"]:
        yield "The new kind of image may be all that is behind the errors."
        yield from ["Add labelled new images to the site's data, and retrain:", retrain]
    elif result["concept_drift"]:
        yield "Check first for a labelling fault. If the new labels are right,"
        yield from ["put them in place of the site's old ones, and retrain:", retrain]
    elif result["input_shift"]:
        yield "Look for a change of camera, scanner, protocol or mix of classes."
        yield "The thresholds may no longer hold here. Label some new images, and recalibrate:"
        yield f"  fedwild recalibrate {run} LABELLED --out NEW"
    elif not result["tests"]["input"]["windows_tested"] and result["tests"]["input"]["waiting"]:
        sooner = " To test them now, give a smaller --window."
        can_test = result["tests"]["input"]["waiting"] >= SMALLEST_WINDOW
        yield "They are kept for the next check." + sooner * can_test


def _row(window: Result) -> list[str]:
    error = percent(window["error"]) if "error" in window else ""
    figures = [f"{window[key]:.2g}" for key in ("p_value", "alpha")]
    return [window["test"], window["number"], error, *figures, "yes" if window["alarm"] else "no"]


def _counts(result: Result) -> Iterator[str]:
    images, inputs = result["images"], result["tests"]["input"]
    yield "Read {read:,} images: {new:,} new, {new_labelled:,} newly labelled.".format(**images)
    if images["new"] < images["read"]:
        yield "The others, or their groups, were checked before or are in the run or reference."
    if images["relabelled"] and not result["tests"]["concept"]["relabelled"]:
        yield f"{images['relabelled']:,} known images have another label: taken for corrections."
    tested, waiting = inputs["windows_tested"], inputs["waiting"]
    yield f"Windows tested so far: {tested:,}. Images that wait: {waiting:,}."
    yield f"Reference: {inputs['reference']:,} images of {result['reference']['source']}."
    if inputs["reference"] < SMALL_REFERENCE:
        yield "So small a reference shows only large changes. Some hundreds of images are better."
    if result["reference"]["error"] is None:
        yield "The reference has too few labels to test for concept drift."
