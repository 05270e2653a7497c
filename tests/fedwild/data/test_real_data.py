import csv
import shutil
import zipfile
from collections import Counter

import pytest

from fedwild.data.options import DataOptions
from fedwild.data.splits import SPLITS
from fedwild.data.survey import survey
from fedwild.errors import InputError
from fedwild.tasks.classes.reader import LABELLED_IMAGES

pytestmark = pytest.mark.real_data


@pytest.mark.parametrize(
    ("name", "classes", "sizes"),
    [
        ("office_caltech10", 10, {"amazon": 958, "caltech": 1123, "dslr": 157, "webcam": 295}),
        ("cifar10", 10, {"cifar10": 11_999}),  # One is a near-duplicate of a test image.
        ("wbc_classify", 5, {"cellavision": 100, "tecom": 300}),
    ],
)
def test_every_image_reaches_a_site(name, classes, sizes, real_data, load, entries):
    sites = load(real_data / f"{name}.zip", image_size=32).sites
    assert {site.domain: len(entries(site)) for site in sites} == sizes
    assert len({label for site in sites for label in site.classes}) == classes


def test_office_caltech_has_26_duplicates(real_data):
    duplicates = survey(
        real_data / "office_caltech10.zip", DataOptions(), LABELLED_IMAGES
    ).duplicates
    assert [duplicate.across for duplicate in duplicates] == [[]] * 26


@pytest.mark.parametrize(
    ("preset", "name", "images"),
    [("pacs", "pacs", 9991), ("office_caltech", "office_caltech10", 2533)],
)
def test_presets_find_every_image(preset, name, images, real_data):
    found = survey(f"{preset}:{real_data / name}.zip", DataOptions(), LABELLED_IMAGES)
    assert sum(map(len, found.domains)) == images


def units_in_several_splits(sites, entries, unit_of):
    found = {(unit_of(e), part) for site in sites for part in SPLITS for e in entries(site, part)}
    return [
        unit for unit, count in Counter(unit for unit, _ in found).items() if unit and count > 1
    ]


def given_groups(archive):
    rows = csv.DictReader(zipfile.Path(archive, "manifest.csv").read_text().splitlines())
    return {row["path"]: row["group"] for row in rows}


@pytest.mark.parametrize("way", ["zip", "folders", "metadata"])
def test_no_skin_lesion_is_in_two_splits(way, real_data, load, entries, tmp_path):
    source, lesions = real_data / "skin_ham.zip", given_groups(real_data / "skin_ham.zip")
    sizes = {"rosendahl": 483, "vidir_modern": 533, "vidir_molemax": 310, "vienna_dias": 189}
    if way != "zip":
        shutil.unpack_archive(source, source := tmp_path / "skin")
        (source / "manifest.csv").unlink()
    if way == "metadata":
        source, sizes = source / "HAM10000_metadata.csv", {"HAM10000_metadata": 1515}
    sites = load(source).sites
    assert {site.domain: len(entries(site)) for site in sites} == sizes
    assert all(e.path.split("/")[1] == e.label for site in sites for e in entries(site))
    assert len({e.group for site in sites for e in entries(site)}) == 1028
    assert not units_in_several_splits(sites, entries, lambda e: lesions[e.path])


def test_no_breast_patient_or_repeated_scan_is_in_two_splits(real_data, load, entries):
    source = real_data / "breast_us.zip"
    found = survey(source, DataOptions(image_size=8), LABELLED_IMAGES).to_json()
    assert {name: list(own["per_class"].values()) for name, own in found["domains"].items()} == {
        "breast_usg": [154, 98],
        "bus_uclm": [174, 90],
        "busi": [200, 100],
    }
    assert 20 <= len(found["near_duplicates"]) <= 30
    units = given_groups(source) | {
        path: own[0] for own in found["near_duplicates"] for path in own
    }
    assert not units_in_several_splits(load(source).sites, entries, lambda e: units[e.path])


def test_clothing_has_ten_contributors(real_data, load, entries):
    sizes = [len(entries(site)) for site in load(real_data / "clothing.zip").sites]
    assert (len(sizes), min(sizes), max(sizes), sum(sizes)) == (10, 90, 268, 1500)


def test_chest_x_rays_with_several_findings_are_refused(real_data, load):
    with pytest.raises(InputError, match=r"Data_Entry_2017.csv, row 3: .* is several labels"):
        load(real_data / "nih_cxr.zip")
