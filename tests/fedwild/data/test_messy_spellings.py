"""However a data set is spelt, a trainer gets the same tensors and labels in the same order."""

import csv
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook
from PIL import Image

from fedwild.data.classes import class_key, merge_classes

IMAGES = [
    (domain, label, index)
    for domain in ("north", "südwest")
    for label in ("007", "café noir", "dog")
    for index in range(4)
]
SPELLINGS = st.sampled_from(
    [
        str,
        str.upper,
        str.title,
        lambda name: f" {name.replace(' ', '  ')} ",
        lambda name: unicodedata.normalize("NFD", name),
    ]
)
LEFTOVERS = [".DS_Store", "._1.png", "Thumbs.db", ".ipynb_checkpoints/1.png", "notes.txt"]


@pytest.fixture(scope="module")
def trained_on(load, contents):
    def trained_on(path):
        sites = load(path, seed=3, sites_per_domain=2, max_per_site=3).sites
        classes = merge_classes({site.name: site.classes for site in sites})
        return list(map(class_key, classes)), [
            (class_key(site.name), site.fingerprint, contents(site, classes)) for site in sites
        ]

    return trained_on


@pytest.fixture(scope="module")
def clean(tmp_path_factory, picture, trained_on):
    root = tmp_path_factory.mktemp("clean")
    for domain, label, index in IMAGES:
        (root / domain / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture((domain, label, index))).save(
            root / domain / label / f"{index}.png"
        )
    return trained_on(root)


def write_images(root, draw, picture):
    """Write each image under a new name, in some lossless form, and return the manifest's rows."""
    spell = {domain: draw(SPELLINGS) for domain in ("north", "südwest")}
    rows = []
    for number, (domain, label, index) in enumerate(draw(st.permutations(IMAGES))):
        suffix = draw(st.sampled_from(["png", "PNG", "bmp", "tif"]))
        path = root / spell[domain](domain) / spell[domain](label) / f"scan {number}.{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(picture((domain, label, index)))
        if suffix == "png":
            exif = Image.Exif()
            exif[274] = 6
            image.convert("RGBA").transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)
        else:
            image.save(path)
        rows.append([path.relative_to(root).as_posix(), draw(SPELLINGS)(label), domain])
    for name in draw(st.sets(st.sampled_from(LEFTOVERS))):
        junk = draw(st.sampled_from([root, path.parent, path.parent.parent])) / name
        junk.parent.mkdir(exist_ok=True)
        junk.write_bytes(b"junk")
    return rows


def write_manifest(root, draw, rows):
    slash, spell = draw(st.sampled_from("/\\")), draw(SPELLINGS)
    body = [[unicodedata.normalize("NFC", p).replace("/", slash), *rest] for p, *rest in rows]
    body.insert(draw(st.integers(0, len(body))), draw(st.sampled_from([[], ["", "", ""]])))
    title = draw(st.sampled_from([[], [["Images, 2nd batch"], []]]))
    table = [*title, [spell(name) for name in ("path", "label", "domain")], *body]
    if draw(st.booleans()):
        book = Workbook()
        for row in table:
            book.active.append(row)
        book.save(root / "list.xlsx")
        return root / "list.xlsx"
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
    with (root / "list.csv").open("w", encoding=encoding, newline="") as file:
        csv.writer(
            file,
            delimiter=draw(st.sampled_from(",;\t|")),
            lineterminator=draw(st.sampled_from(["\n", "\r\n", "\r"])),
            quoting=draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        ).writerows(table)
    return root / "list.csv"


@pytest.mark.parametrize("form", ["folder", "zip", "manifest"])
@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(data=st.data())
def test_messy_equals_clean(form, data, clean, trained_on, picture, zipped, tmp_path_factory):
    source = tmp_path_factory.mktemp("messy") / "data"
    rows = write_images(source, data.draw, picture)
    if form == "zip":
        source = zipped(source, data.draw(st.sampled_from(["", "export/", "my files/v2/"])))
    elif form == "manifest":
        source = write_manifest(source, data.draw, rows)
    assert trained_on(source) == clean
