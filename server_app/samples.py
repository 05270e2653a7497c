"""Chooses the report's pictures from what sites let out."""

import base64
import io
from collections.abc import Mapping, Sequence

from PIL import Image

from fedwild.documents import Notes
from fedwild.messages.wire import Channel
from fedwild.runs.folder import RunFolder
from fedwild.tasks.samples import Sheet, images_in
from server_app.samples_file import Samples, save_samples
from strategies.sites.federation import SiteFederation

MOST_DOMAINS = 8
MOST_PICTURES = 240
JPEG_QUALITY = 80


def keep_samples(
    federation: SiteFederation,
    sent: Mapping[str, Channel],
    scores: Notes,
    folder: RunFolder,
) -> Notes:
    """Store the pictures that the page will show, and return the summary's `samples`.

    A failure is only a warning, since the run itself is sound.
    """
    sheet = Sheet.of(federation.config)
    folder.samples_file.unlink(missing_ok=True)  # An interrupted attempt may have left one.
    try:
        if domains := _by_domain(sheet, federation, scores, sent):
            save_samples(folder.samples_file, Samples(captions=sheet.captions(), domains=domains))
    except Exception as error:
        federation.warn(f"The report's samples could not be made. {type(error).__name__}: {error}")
        domains = {}
    return {"images": sum(map(len, domains.values())), "sent_by": sorted(sent)}


def _by_domain(
    sheet: Sheet, federation: SiteFederation, scores: Notes, sent: Mapping[str, Channel]
) -> dict[str, list[list[str]]]:
    pictures = sheet.images * sum(map(len, sheet.captions()))
    most, domains = max(1, min(MOST_DOMAINS, MOST_PICTURES // pictures)), {}
    for name in _most_telling_first(scores, federation.task.headline):
        sites = [site.name for site in federation.everyone() if (site.domain or site.name) == name]
        if images := _first_images(sheet.images, sites, sent):
            domains[name] = images
        if len(domains) == most:
            break
    return domains


def _most_telling_first(scores: Notes, headline: str) -> list[str]:
    def unseen_then_worst(name: str) -> tuple[bool, float]:
        return scores[name]["seen"], scores[name]["metrics"][headline] or 0

    return sorted(scores, key=unseen_then_worst)


def _first_images(count: int, sites: Sequence[str], sent: Mapping[str, Channel]) -> list[list[str]]:
    images: list[list[Image.Image]] = []
    for site in sites:
        if len(images) < count and (channel := sent.get(site)):
            images += images_in(channel)
    return [list(map(_jpeg, pictures)) for pictures in images[:count]]


def _jpeg(picture: Image.Image) -> str:
    file = io.BytesIO()
    # Colour at full resolution, or thin boxes and masks would lose theirs.
    picture.save(file, "JPEG", quality=JPEG_QUALITY, subsampling=0, optimize=True)
    return base64.b64encode(file.getvalue()).decode()
