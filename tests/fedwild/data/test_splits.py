import shutil
from collections import Counter

import pytest

from fedwild.data.splits import SPLITS
from fedwild.errors import InputError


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


def test_each_class_is_carved_in_about_the_shares(folders, load, entries):
    [site] = load(folders({"a": 400, "b": 200})).sites
    assert counts(site) == pytest.approx([360, 60, 60, 120], rel=0.12, abs=25)
    tested = Counter(entry.label for entry in entries(site, "test"))
    assert tested == pytest.approx({"a": 80, "b": 40}, abs=16)


def test_an_empty_split_and_an_untrained_class_are_named(folders, load):
    root = folders({"train/a": 2, "test/a": 1, "test/rare": 1})
    assert load(root, val_share=1e-9, calibration_share=0).warnings == [
        "No image of data fell in the val split. Add images or groups, or raise data.val_share.",
        "No image of rare fell in the train split. Add images or groups of each class.",
    ]
    with pytest.raises(InputError, match=r"No image is left to train on.* lower data.test_share"):
        load(root, val_share=0.999, calibration_share=0, test_share=0)


def test_given_splits_are_respected(folders, load, entries):
    sizes = {"train": 20, "val": 3, "test": 4}
    [site] = load(folders({f"{s}/{c}": n for s, n in sizes.items() for c in "ab"})).sites
    train, val, calibration, test = counts(site)
    assert (train + calibration, val, test) == (40, 6, 8)
    assert {entry.split for entry in entries(site, "calibration")} == {"train"}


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


def test_the_rest_of_a_tested_group_leaves_training(manifest, load, splits_of_groups):
    table = [["a", "p", "", "x"], ["a", "p", "test", "x"], ["a", "p", "", "x"]]
    table += [["a", "p", "train", "y"], ["a", "q", "train", "x"], ["b", "r", "train", "y"]]
    run = load(
        manifest("label,group,split,domain", table), val_share=0, calibration_share=0, test_share=0
    )
    assert splits_of_groups(run) == {"p": {"test"}, "q": {"train"}, "r": {"train"}}
    assert "Left out 2 images of 'x' with a copy or a group" in "".join(run.warnings)


def test_copies_stay_in_one_split(folders, load, contents):
    root = folders({"a": 20, "b": 20})
    for path in list(root.glob("*/*.png")):
        shutil.copy(path, path.with_stem(f"copy of {path.stem}"))
    for held in contents(load(root).sites[0]).values():
        assert set(Counter(held).values()) == {2}


def test_a_copy_of_a_test_image_is_not_trained_on(folders, load):
    root = folders({"train/a": 1, "train/b": 1, "test/a": 1})
    shutil.copy(root / "test/a/0.png", root / "train/a/leak.png")
    run = load(root, val_share=0, calibration_share=0)
    assert counts(run.sites[0]) == [2, 0, 0, 1]
    assert "train/a/leak.png" in run.warnings[0]


def test_a_copy_in_another_group_is_left_out_and_moves_neither_group(manifest, load, entries):
    path = manifest("label,group", [[i % 2, f"p{i // 3}"] for i in range(60)])
    [before] = load(path).sites
    tested, trained = (entries(before, split)[0] for split in ("test", "train"))
    shutil.copy(path.parent / tested.path, path.parent / trained.path)
    [after] = load(path).sites
    for split in SPLITS:
        assert set(entries(after, split)) == set(entries(before, split)) - {trained}
