from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from fedwild.data import demo as domains
from fedwild.data.demo import DEMO_HOLDOUT, demo_data, demo_ood
from fedwild.data.options import DataOptions
from fedwild.data.scoring import read_images
from fedwild.data.sites import simulate
from fedwild.tasks.classes.reader import LABELLED_IMAGES


def test_the_demo_is_four_clean_domains_of_digits():
    run = simulate(
        DataOptions(holdout=DEMO_HOLDOUT, sites_per_domain=1), seed=0, reader=LABELLED_IMAGES
    )
    assert [site.name for site in run.sites] == ["blended-0", "fonts-0", "mnist-0", "optdigits"]
    assert {"".join(site.classes) for site in run.sites} == {"0123456789"}
    assert [site.count("train") for site in run.sites] == pytest.approx(
        [960, 960, 960, 0], rel=0.05
    )
    assert run.warnings == []


def test_the_labels_match_the_pictures():
    for site in simulate(
        DataOptions(image_size=32, sites_per_domain=1), seed=0, reader=LABELLED_IMAGES
    ).sites:
        train, test = (site.examples(split, site.classes) for split in ("train", "test"))
        known, asked = (edges(part.pixels(np.arange(len(part)))) for part in (train, test))
        nearest = (asked @ known.T).argmax(axis=1)
        assert (train.labels[nearest] == test.labels).mean() > 0.5, site.name


def edges(pixels):
    strength = np.hypot(*np.gradient(pixels.astype(np.float32), axis=(1, 2))).sum(axis=3)
    flat = strength.reshape(len(pixels), -1)
    flat -= flat.mean(axis=1, keepdims=True)
    return flat / np.linalg.norm(flat, axis=1, keepdims=True)


def test_the_sets_to_flag():
    found = Counter(
        Path(path).parent.name
        for path, _ in read_images([demo_ood()], DataOptions(), LABELLED_IMAGES)
    )
    assert found == {"letters": 400, "photos": 400}


@pytest.mark.drill
def test_it_is_generated_the_same_each_time(tmp_path):
    domains.write_demo(tmp_path)
    for path in (tmp_path / "digits").rglob("*.png"):
        twin = demo_data() / path.relative_to(tmp_path / "digits")
        assert path.read_bytes() == twin.read_bytes()
