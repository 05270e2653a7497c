import shutil

import numpy as np
import pytest

from fedwild.data import reader as contract
from fedwild.data.options import DataOptions
from fedwild.data.sites import local_site
from fedwild.errors import InputError
from fedwild.tasks.classes.reader import LABELLED_IMAGES


@pytest.fixture
def root(folders):
    return folders({f"{domain}/{label}": 15 for domain in ("d10", "d2", "far") for label in "ab"})


@pytest.fixture
def deploy(tmp_path):
    def deploy(name, domain, path, seed=0, held_out=False, **options):
        settings = DataOptions(image_size=8, **options)
        state = tmp_path / "state"
        return local_site(
            name,
            domain,
            path,
            settings,
            seed,
            held_out=held_out,
            cache_dir=state,
            reader=LABELLED_IMAGES,
        )

    return deploy


def test_sites_come_in_natural_order_with_the_holdout_last(root, load):
    run = load(root, sites_per_domain=2, holdout="FAR")
    assert [site.name for site in run.sites] == ["d2-0", "d2-1", "d10-0", "d10-1", "far"]
    assert [site.held_out for site in run.sites] == [False] * 4 + [True]
    with pytest.raises(InputError, match="no site 'd2-7'"):
        run.site("d2-7")


def test_the_cap_counts_training_images_only(root, load):
    run = load(root, holdout="far", max_per_site=5)
    assert [site.count("train") for site in run.sites] == [5, 5, 0]
    uncapped = load(root, holdout="far").sites
    assert [site.count("test") for site in run.sites] == [site.count("test") for site in uncapped]


def test_a_share_is_of_the_domain_and_the_lower_cap_holds(folders, load):
    root = folders({"big/train/a": 20, "big/train/b": 20, "big/test/a": 30, "small/train/a": 4})

    def counts(**options):
        sites = load(root, sites_per_domain=2, test_share=0, **options).sites
        return [site.count("train") for site in sites]

    assert counts(share_per_site=0.25) == [10, 10, 1, 1]
    assert counts(share_per_site=0.25, max_per_site=3) == [3, 3, 1, 1]
    assert counts(share_per_site=0.001) == [1, 1, 1, 1]


@pytest.mark.parametrize("partition", ["domain", "iid"])
def test_a_fraction_of_sites_per_domain_is_met_on_average(partition, root, load):
    assert len(load(root, holdout="far", sites_per_domain=2.5, partition=partition).sites) == 5 + 1


def test_the_seed_decides_which_domain_has_the_odd_site(root, load):
    runs = [load(root, seed, holdout="far", sites_per_domain=1.5) for seed in range(8)]
    assert {run.sites[1].name for run in runs} == {"d2-1", "d10-0"}


def test_a_pool_holds_what_the_capped_sites_did_and_nothing_held_out(root, load):
    options = {"holdout": "far", "sites_per_domain": 2, "max_per_site": 4}
    *apart, far = load(root, **options).sites
    pooled, still_far = load(root, pool=True, **options).sites

    def images(sites, split):
        sets = [site.examples(split, ["a", "b"]) for site in sites]
        return sorted(
            (pixels.tobytes(), label)
            for each in sets
            for pixels, label in zip(each.pixels(np.arange(len(each))), each.labels, strict=True)
        )

    assert (pooled.name, pooled.domain, pooled.count("train")) == ("pooled", "pooled", 16)
    for split in ("train", "val", "calibration", "test"):
        assert images([pooled], split) == images(apart, split) != []
    assert (still_far.held_out, still_far.fingerprint) == (True, far.fingerprint)


def test_a_holdout_is_scored_on_its_test_split(folders, load):
    run = load(folders({"x/a": 1, "x/b": 1, "y/train/a": 5, "y/test/a": 2}), holdout="y")
    assert run.site("y").count("test") == 2


@pytest.mark.parametrize("partition", ["domain", "iid", "dirichlet"])
def test_a_holdout_influences_nothing(partition, root, folders, load):
    folders({"far/unseen": 2})
    shutil.copy(root / "d2/a/0.png", root / "far/a/copy.png")
    held = load(root, holdout="far", partition=partition, sites_per_domain=2)
    far = held.site("far")
    assert far.count("test") - len(far.examples("test", ["a", "b"])) == 2
    assert any("no site trains on: unseen" in warning for warning in held.warnings)
    assert any("more than one domain (d2, far)" in warning for warning in held.warnings)
    shutil.rmtree(root / "far")
    without = load(root, partition=partition, sites_per_domain=2)
    assert [s.fingerprint for s in held.sites[:-1]] == [s.fingerprint for s in without.sites]


def test_a_holdout_that_shares_patients_is_pointed_out(manifest, load):
    path = manifest("label,domain,group", [["a", "x", "p"], ["b", "x", "q"], ["a", "y", "p"]])
    assert "shares 1 group" in load(path, holdout="y").warnings[-1]


@pytest.mark.parametrize("cap", [None, 7])
def test_a_deployed_site_holds_what_its_simulation_does(cap, root, load, deploy, contents, zipped):
    simulated = load(root, seed=4, max_per_site=cap).site("d2-0")
    for path in (root / "d2", root, zipped(root / "d2")):
        deployed = deploy("d2-0", "d2", path, seed=4, max_per_site=cap)
        assert contents(deployed) == contents(simulated)
        assert deployed.fingerprint == simulated.fingerprint


def test_a_deployed_holdout_has_a_test_split_only(root, load, deploy, contents):
    deployed = deploy("far", "far", root / "far", held_out=True)
    assert contents(deployed) == contents(load(root, holdout="far").site("far"))


def test_a_deployed_site_never_takes_domains_for_classes(root, deploy, manifest):
    with pytest.raises(InputError, match="several domains"):
        deploy("s", "other", root)
    path = manifest("label,domain", [["a", "x"], ["b", "y"]])
    assert deploy("s", "y", path).classes == ["b"]
    with pytest.raises(InputError, match="several domains"):
        deploy("s", "other", path)


def test_a_site_with_one_image_trains_on_it(folders, load, deploy):
    root = folders({"big/a": 5, "big/b": 5, "tiny/a": 1})
    run = load(root, sites_per_domain=2)
    assert run.site("tiny-1").count("train") == 1
    assert run.warnings[-1] == "Left out for having no training image: tiny-0."
    assert deploy("tiny-0", "tiny", root / "tiny").count("train") == 1


def test_an_empty_split_gives_empty_arrays(root, load):
    examples = load(root, holdout="far").site("far").examples("train", ["a", "b"])
    assert examples.labels.dtype == np.int64
    assert examples.pixels(np.arange(0)).shape == (0, 8, 8, 3)


def test_a_batch_is_the_callers_to_change(root, load):
    examples = load(root).sites[0].examples("train", ["a", "b"])
    examples.pixels(np.arange(2))[:] = 0
    assert examples.pixels(np.arange(2)).any()


def test_the_fingerprint_follows_images_labels_and_splits(root, load):
    seen = [load(root).sites[0].fingerprint, load(root, val_share=0.3).sites[0].fingerprint]
    (root / "d2/a/0.png").rename(root / "d2/b/moved.png")
    seen.append(load(root).sites[0].fingerprint)
    shutil.copy(root / "far/a/1.png", root / "d2/a/1.png")
    assert len({*seen, load(root).sites[0].fingerprint}) == 4


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        ({"north/a": 1, "south/b": 1}, {"holdout": "nort"}, "Did you mean 'north'"),
        ({"x/a": 1, "x/b": 1}, {"holdout": "x"}, "leaves nothing to train on"),
        ({"x/a": 1, "y/b": 1}, {"holdout": "y"}, "two classes or more"),
        ({"x/a": 1, "y/b": 1, "z/a": 0}, {"holdout": "z"}, "no labelled image"),
        ({"a": 3, "b": 0}, {}, "two classes or more"),
        ({"test/a": 1, "test/b": 1}, {}, "Add a train split"),
        ({"a": 1, "b": 1}, {"ood": "no/such/folder"}, "no file or folder"),
    ],
)
def test_mistakes_are_found_before_decoding(counts, options, message, folders, load, monkeypatch):
    monkeypatch.delattr(contract, "decode_file")
    with pytest.raises(InputError, match=message):
        load(folders(counts), **options)
