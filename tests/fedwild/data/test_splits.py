import shutil
from collections import Counter

import pytest

from fedwild.data.splits import SPLITS


@pytest.fixture
def splits_of_groups(entries):
    def splits_of_groups(run):
        found = {}
        for site in run.sites:
            for split in SPLITS:
                for entry in entries(site, split):
                    found.setdefault(entry.group, set()).add(split)
        return found

    return splits_of_groups


def counts(site):
    return [site.count(split) for split in ("train", "val", "calibration", "test")]


def test_carving_is_stratified(folders, load, entries):
    [site] = load(folders({"a": 50, "b": 10})).sites
    assert counts(site) == [36, 6, 6, 12]
    assert Counter(entry.label for entry in entries(site, "test")) == {"a": 10, "b": 2}


def test_many_small_classes_still_fill_every_split(folders, load, entries):
    [site] = load(folders({str(label): 3 for label in range(20)})).sites
    assert counts(site) == [36, 6, 6, 12]
    assert len({entry.label for entry in entries(site, "train")}) == 20


def test_given_splits_are_respected(folders, load, entries):
    sizes = {"train": 20, "val": 3, "test": 4}
    [site] = load(folders({f"{s}/{c}": n for s, n in sizes.items() for c in "ab"})).sites
    assert counts(site) == [36, 6, 4, 8]
    assert {entry.split for entry in entries(site, "train", "calibration")} == {"train"}


def test_the_seed_moves_images_between_sites_but_never_between_splits(folders, load, entries):
    root = folders({"a": 20, "b": 20})
    first, second = (load(root, seed, sites_per_domain=2).sites for seed in (0, 1))
    assert entries(first[0]) != entries(second[0])
    for split in SPLITS:
        assert {e for s in first for e in entries(s, split)} == {
            e for s in second for e in entries(s, split)
        }


@pytest.mark.parametrize("domains", [1, 3])
def test_a_group_stays_in_one_split(domains, manifest, load, splits_of_groups):
    table = [[i % 2, f"p{i // 4}", f"d{i % domains}"] for i in range(160)]
    found = splits_of_groups(load(manifest("label,group,domain", table), sites_per_domain=2))
    assert sorted(map(len, found.values())) == [1] * 40
    assert set.union(*found.values()) == set(SPLITS)


def test_a_group_that_was_given_two_splits_leaves_training(manifest, load, splits_of_groups):
    table = [["a", "p", "train", "x"], ["a", "p", "test", "x"], ["a", "p", "", "x"]]
    table += [["a", "p", "train", "y"], ["a", "q", "train", "x"], ["b", "r", "train", "y"]]
    run = load(manifest("label,group,split,domain", table))
    assert splits_of_groups(run) == {"p": {"test"}, "q": {"train"}, "r": {"train"}}
    assert "Left out 1 image of 'x' with a copy or a group" in run.warnings[-1]


def test_copies_stay_in_one_split(folders, load, contents):
    root = folders({"a": 20, "b": 20})
    for path in list(root.glob("*/*.png")):
        shutil.copy(path, path.with_stem(f"copy of {path.stem}"))
    for held in contents(load(root).sites[0]).values():
        assert set(Counter(held).values()) == {2}


def test_a_copy_of_a_test_image_is_not_trained_on(folders, load):
    root = folders({"train/a": 1, "train/b": 1, "test/a": 1})
    shutil.copy(root / "test/a/0.png", root / "train/a/leak.png")
    run = load(root)
    assert counts(run.sites[0]) == [2, 0, 0, 1]
    assert "train/a/leak.png" in run.warnings[0]
