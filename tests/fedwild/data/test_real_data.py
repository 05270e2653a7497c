import pytest

from fedwild.data.options import DataOptions
from fedwild.data.survey import survey
from fedwild.tasks.classes.reader import LABELLED_IMAGES

pytestmark = pytest.mark.real_data


@pytest.mark.parametrize(
    ("name", "classes", "sizes"),
    [
        ("pacs", 7, {"art_painting": 2048, "cartoon": 2344, "photo": 1670, "sketch": 3929}),
        ("office_caltech10", 10, {"amazon": 958, "caltech": 1123, "dslr": 157, "webcam": 295}),
        ("digits", 10, {"mnist": 5500, "mnist_m": 4000, "svhn": 5500, "usps": 6007}),
        ("cifar10", 10, {"cifar10": 12_000}),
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
