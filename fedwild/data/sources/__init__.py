"""The kinds of data set that FedWild reads, each turned into a `Listing`."""

from pathlib import Path

from fedwild.data.files import existing_path, open_files
from fedwild.data.listing import Listing
from fedwild.data.sources.folders import list_folders


def list_source(source: str | Path, cache_dir: Path, own_domain: str | None = None) -> Listing:
    """List a data set. With `own_domain`, it is a site's own data, and so one domain."""
    files = open_files(existing_path(source))
    return list_folders(files, list(files.walk()), own_domain)
