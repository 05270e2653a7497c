"""Deals real images to sites, in the ways that the methods' papers suppose.

Each writer takes the folder of data sets, a seed, and an empty folder to fill.
"""

import csv
import io
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from random import Random
from typing import NamedTuple
from zipfile import ZipFile

import numpy as np
from PIL import Image

from fedwild.text import as_csv

Writer = Callable[[Path, int, Path], None]


class DigitSite(NamedTuple):
    """Some of one domain's digits, and what is done to them."""

    domain: str
    train: int
    test: int = 250
    val: int = 0
    """If it is more than a tenth of `train`."""
    degrees: int = 0
    relabel: Callable[[int, Random], int] = lambda digit, random: digit
    """It changes training and validation labels. Test labels stay true."""


def reversed_label(digit: int, random: Random) -> int:
    return 9 - digit


def random_label(digit: int, random: Random) -> int:
    return random.randrange(10)


def often_random_label(digit: int, random: Random) -> int:
    return random.choice([digit, random.randrange(10)])


def digit_sites(**sites: DigitSite) -> Writer:
    """No image is at two sites."""

    def write(source: Path, seed: int, folder: Path) -> None:
        random, pools = Random(seed), defaultdict(list)
        with ZipFile(source / "digits.zip") as whole, ZipFile(folder / "sites.zip", "w") as part:
            for name in sorted(each for each in whole.namelist() if each.endswith(".png")):
                pools[tuple(name.split("/")[-4:-2])].append(name)
            drawn = {key: iter(random.sample(each, len(each))) for key, each in pools.items()}
            for title, site in sites.items():
                counts = {
                    "train": site.train,
                    "val": max(10, site.train // 10, site.val),
                    "test": site.test,
                }
                for split, count in counts.items():
                    pool = drawn[site.domain, "test" if split == "test" else "train"]
                    for index, name in enumerate(islice(pool, count)):
                        digit = int(name.split("/")[-2])
                        label = digit if split == "test" else site.relabel(digit, random)
                        image = Image.open(io.BytesIO(whole.read(name)))
                        with part.open(f"{title}/{split}/{label}/{index}.png", "w") as file:
                            image.rotate(site.degrees, Image.Resampling.BILINEAR).save(file, "PNG")

    return write


LABEL_NOISE = 0.25
COLOUR_NOISE = {"first": 0.2, "second": 0.1, "reversed": 0.9}
COPIES = 3
"""Each training digit is drawn this often, a pixel apart, with its own label noise and colour."""


def coloured_digits(source: Path, seed: int, folder: Path) -> None:
    """Arjovsky et al.'s design: shape gives at most 75%, and colour more until it is reversed."""
    rng = np.random.default_rng(seed)
    with ZipFile(source / "digits.zip") as whole, ZipFile(folder / "sites.zip", "w") as part:
        names = [n for n in whole.namelist() if n.startswith("mnist/") and n.endswith(".png")]
        for index, name in enumerate(sorted(names)):
            _, split, digit, _ = name.split("/")
            environment = "reversed" if split == "test" else ("first", "second")[index % 2]
            grey = np.array(Image.open(io.BytesIO(whole.read(name))).convert("L"))
            for copy in range(1 if split == "test" else COPIES):
                high = (int(digit) >= 5) ^ (rng.random() < LABEL_NOISE)
                green = high ^ (rng.random() < COLOUR_NOISE[environment])
                pixels = np.zeros((*grey.shape, 3), np.uint8)
                pixels[..., int(green)] = np.roll(grey, (copy + 1) % 3 - 1, axis=1)
                place = f"{environment}/{'high' if high else 'low'}/{index}-{copy}.png"
                with part.open(place, "w") as file:
                    Image.fromarray(pixels).save(file, "PNG", compress_level=1)


MOST_SCORED = 100


def fleet(name: str, most: int) -> Writer:
    """Write `all.csv` of five sites, `strong.csv` of the first, and `val/` and `test/` folders.

    The seed decides which domain has which device. The third has two, so that there are five.
    """

    def write(source: Path, seed: int, folder: Path) -> None:
        rows, domains = [], defaultdict(list)
        with ZipFile(source / f"{name}.zip") as whole:
            for image in sorted(each for each in whole.namelist() if each.endswith(".jpg")):
                domains[image.split("/")[-3]].append(image)
            for at, own in enumerate(domains.values()):
                for number, (split, image) in enumerate(_divided(own, most)):
                    domain, label, _ = parts = image.split("/")[-3:]
                    (file := folder.joinpath(split, *parts)).parent.mkdir(0o777, True, True)
                    file.write_bytes(whole.read(image))
                    if split == "train":
                        turn = (at - seed) % len(domains)
                        site = str(number % 2 * (turn == 2))
                        rows.append(["/".join([split, *parts]), label, f"{turn}{domain}", site])
        for title, start in {"all": "", "strong": "0"}.items():
            own = [row for row in rows if row[2].startswith(start)]
            (folder / f"{title}.csv").write_bytes(as_csv(["path", "label", "domain", "site"], own))

    return write


def _divided(images: list[str], most: int) -> Iterator[tuple[str, str]]:
    Random(0).shuffle(images)
    scored = min(MOST_SCORED, len(images) // 4)
    return zip(["val"] * scored + ["test"] * scored + ["train"] * most, images, strict=False)


def ages_in_days(source: Path, seed: int, folder: Path) -> None:
    with ZipFile(source / "nih_cxr.zip") as whole:
        whole.extractall(folder)
    [table] = folder.rglob("Data_Entry_2017.csv")
    images = (table.parent / "images").relative_to(folder).as_posix()
    # R² on so few images is mostly their luck, so each seed tests on another fifth of the patients.
    rows = [
        [
            f"{images}/{row['Image Index']}",
            str(365 * int(row["Patient Age"])),
            row["Patient ID"],
            "test" if int(row["Patient ID"]) % 5 == seed % 5 else "train",
        ]
        for row in csv.DictReader(table.read_text().splitlines())
    ]
    table.unlink()
    (folder / "ages.csv").write_bytes(as_csv(["path", "label", "group", "split"], rows))


def sample(name: str, **counts: int) -> Writer:
    """Write so many images of each split of a set with one domain, the same for every seed."""

    def write(source: Path, seed: int, folder: Path) -> None:
        with ZipFile(source / f"{name}.zip") as whole, ZipFile(folder / "sites.zip", "w") as part:
            for split, count in counts.items():
                own = [n for n in sorted(whole.namelist()) if f"/{split}/" in n and ".png" in n]
                for image in Random(0).sample(own, count):
                    part.writestr(image, whole.read(image))

    return write
