"""Office-Caltech (Gong et al., 2012), PACS (Li et al., 2017) and DomainNet (Peng et al., 2019)."""

import posixpath
import re
from collections.abc import Collection, Iterator

from fedwild.data import limits
from fedwild.data.contract import Split
from fedwild.data.files import Files, Unreadable, is_leftover
from fedwild.data.formats import is_image
from fedwild.data.listing import Entry, Listing, split_named
from fedwild.errors import InputError

_PACS_DOMAINS = ("art_painting", "cartoon", "photo", "sketch")
_OFFICE_DOMAINS = ("amazon", "caltech", "dslr", "webcam", "256_objectcategories")
# The ten shared classes, and their folders in Office-31 and Caltech-256.
_OFFICE_CLASSES = {
    folder: name
    for name, others in {
        "backpack": ("back_pack", "003.backpack"),
        "bike": ("224.touring-bike",),
        "calculator": ("027.calculator",),
        "headphones": ("101.head-phones",),
        "keyboard": ("045.computer-keyboard",),
        "laptop": ("laptop_computer", "127.laptop-101"),
        "monitor": ("046.computer-monitor",),
        "mouse": ("047.computer-mouse",),
        "mug": ("041.coffee-mug",),
        "projector": ("238.video-projector",),
    }.items()
    for folder in (name, *others)
}
_DOMAINNET_LIST = re.compile(r"(?:.*/)?([a-z]+)_(train|test)\.txt")


def pacs(listing: Listing) -> None:
    """Add the four domains' class folders, at whatever depth they lie."""
    for path, domain, label in _images_of(listing.files, _PACS_DOMAINS):
        _add(listing, domain, Entry(path, label))


def office_caltech(listing: Listing) -> None:
    """Add the ten shared classes, from Office-31 beside Caltech-256 or from a ready selection."""
    for path, domain, folder in _images_of(listing.files, _OFFICE_DOMAINS):
        if label := _OFFICE_CLASSES.get(folder.lower()):
            _add(listing, domain.replace("256_objectcategories", "caltech"), Entry(path, label))


def domainnet(listing: Listing) -> None:
    """Add each unpacked domain, split as its `<domain>_train.txt` and `_test.txt` say."""
    paths = [path for path in listing.files.walk() if not is_leftover(path)]
    splits: dict[str, Split | None] = {}
    for match in filter(None, map(_DOMAINNET_LIST.fullmatch, paths)):
        splits.update(dict.fromkeys(_listed(listing.files, match[0]), split_named(match[2])))
    if not splits:
        raise InputError(
            f"{listing.files.location} holds no <domain>_train.txt. Download DomainNet's lists "
            "into it, or drop 'domainnet:' to read it as class folders."
        )
    for path in paths:
        parts = path.split("/")[-3:]
        if split := splits.get("/".join(parts)):
            _add(listing, parts[0], Entry(path, parts[1], split))


def _images_of(files: Files, domains: Collection[str]) -> Iterator[tuple[str, str, str]]:
    """Yield (path, domain, class folder) for the images below a folder named for a domain."""
    for path in files.walk():
        *above, folder = posixpath.dirname(path).split("/")
        known = [name.lower() for name in above if name.lower() in domains]
        if known and is_image(files, path):
            yield path, known[-1], folder


def _listed(files: Files, path: str) -> list[str]:
    try:
        with files.open(path, limits.MAX_MANIFEST_BYTES) as file:
            return [line.rpartition(" ")[0] for line in file.read().decode().splitlines() if line]
    except (Unreadable, UnicodeError) as error:
        raise InputError(f"Cannot read {path}: {error}. Download it again.") from None


def _add(listing: Listing, domain: str, entry: Entry) -> None:
    listing.domain(domain).entries.append(entry)
    listing.domain(domain).classes.add(entry.label)
