"""Small data sets, built where a test needs them."""

import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image

from fedwild.data.options import DataOptions
from fedwild.data.sites import simulate
from fedwild.data.splits import SPLITS
from fedwild.tasks.classes.reader import LABELLED_IMAGES


@pytest.fixture(scope="session")
def picture():
    """Return 8 x 8 pixels of noise that depend on the name alone."""

    def picture(name):
        rng = np.random.default_rng(zlib.crc32(str(name).encode()))
        return rng.integers(256, size=(8, 8, 3), dtype=np.uint8)

    return picture


@pytest.fixture
def folders(tmp_path, picture):
    """Write `{folder: count}` below tmp_path/data; image `a/b/0.png` is picture('a/b/0')."""

    def folders(counts):
        root = tmp_path / "data"
        for folder, count in counts.items():
            (root / folder).mkdir(parents=True, exist_ok=True)
            for index in range(count):
                Image.fromarray(picture(f"{folder}/{index}")).save(root / folder / f"{index}.png")
        return root

    return folders


@pytest.fixture
def manifest(folders):
    """Write a CSV with these columns, and an image for each row."""

    def manifest(header, rows):
        path = folders({"images": len(rows)}) / "list.csv"
        lines = [f"images/{i}.png," + ",".join(map(str, row)) for i, row in enumerate(rows)]
        path.write_text("\n".join([f"path,{header}", *lines]))
        return path

    return manifest


@pytest.fixture(scope="session")
def zipped():
    """Zip a folder beside itself, with a prefix before each name."""

    def zipped(root, prefix=""):
        with zipfile.ZipFile(root.with_suffix(".zip"), "w") as archive:
            for path in root.rglob("*"):
                archive.write(path, prefix + path.relative_to(root).as_posix())
        return root.with_suffix(".zip")

    return zipped


@pytest.fixture(scope="session")
def load():
    """Simulate at the pictures' own size, by default with one site for each domain."""

    def load(path, seed=0, **options):
        defaults = {"path": str(path), "image_size": 8, "sites_per_domain": 1}
        return simulate(DataOptions(**defaults | options), seed, LABELLED_IMAGES)

    return load


@pytest.fixture(scope="session")
def contents():
    """Return all that a site gives a trainer: `{split: [(label, pixel bytes), ...]}`."""

    def contents(site, classes=None):
        held = {}
        for split in SPLITS:
            examples = site.examples(split, classes or site.classes)
            pixels = examples.pixels(np.arange(len(examples)))
            held[split] = list(zip(examples.labels.tolist(), map(bytes, pixels), strict=True))
        return held

    return contents


@pytest.fixture(scope="session")
def entries():
    """Return the listing's entries that a site holds in some splits."""

    def entries(site, *splits):
        portions = [p for split in splits or SPLITS for p in site.portions.get(split, ())]
        return [images.entries[index] for images, indices in portions for index in indices]

    return entries
