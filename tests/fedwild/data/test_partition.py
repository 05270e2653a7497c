from collections import Counter

import numpy as np
import pytest

from fedwild.errors import InputError


@pytest.fixture
def table(manifest):
    rows = [[i % 4, f"w{i // 4 % 3}", f"t{i // 12 % 2}"] for i in range(240)]
    return manifest("label,weather,Time of day", rows)


def mean_top_share(sites, entries, key):
    """How much of a site its commonest value takes, on average over the images."""
    tallies = [Counter(map(key, entries(site))) for site in sites]
    return sum(max(t.values()) for t in tallies) / sum(t.total() for t in tallies)


@pytest.mark.parametrize(
    "options",
    [
        {"partition": "domain"},
        {"partition": "iid"},
        {"partition": "dirichlet"},
        {"partition": "classes"},
        {"partition": "quantity", "alpha": 5},
        {"partition": "attributes", "attributes": ["weather", "time of day"]},
    ],
)
def test_each_image_goes_to_one_site_and_the_seed_decides_which(options, table, load, entries):
    first, again, other = (
        [entries(site) for site in load(table, seed, sites_per_domain=4, **options).sites]
        for seed in (0, 0, 1)
    )
    assert sorted(e.path for held in first for e in held) == sorted(
        f"images/{i}.png" for i in range(240)
    )
    assert first == again != other


def test_a_domain_is_shared_about_evenly(table, load, entries):
    for site in load(table, sites_per_domain=3).sites:
        assert len(entries(site)) == pytest.approx(80, abs=15)
        assert {e.label for e in entries(site, "train")} == set("0123")


def test_iid_pools_the_domains(folders, load, contents, picture):
    names = [f"{domain}/{label}" for domain in "xy" for label in "ab"]
    run = load(folders(dict.fromkeys(names, 20)), partition="iid")
    origin = {bytes(picture(f"{name}/{i}")): name for name in names for i in range(20)}
    assert [site.name for site in run.sites] == ["pooled-0", "pooled-1"]
    for site in run.sites:
        held = {(origin[pixels], label) for label, pixels in contents(site)["train"]}
        assert held == {("x/a", 0), ("x/b", 1), ("y/a", 0), ("y/b", 1)}


def test_alpha_sets_the_label_skew(table, load, entries):
    uneven, even = (
        load(table, partition="dirichlet", sites_per_domain=8, alpha=alpha).sites
        for alpha in (0.05, 1000)
    )
    assert mean_top_share(uneven, entries, lambda e: e.label) > 0.6
    assert mean_top_share(even, entries, lambda e: e.label) < 0.4


def test_each_site_gets_its_number_of_classes_in_every_split(table, load, entries):
    sites = load(table, partition="classes", sites_per_domain=5, classes_per_site=2).sites
    assert [len({entry.label for entry in entries(site)}) for site in sites] == [2] * 5
    with pytest.raises(InputError, match="cannot hold a domain's 4 classes"):
        load(table, partition="classes", classes_per_site=2)


def test_quantity_skews_sizes_and_not_labels(table, load, entries):
    sites = load(table, partition="quantity", sites_per_domain=4).sites
    assert np.ptp([site.count("train") for site in sites]) > 30
    assert mean_top_share(sites, entries, lambda e: e.label) < 0.4


def test_attributes_skew_every_level(table, load, entries):
    options = {"partition": "attributes", "sites_per_domain": 8, "alpha": 0.1}
    flat, nested = (
        [site for seed in range(10) for site in load(table, seed, attributes=by, **options).sites]
        for by in (["weather"], ["weather", "time of day"])
    )
    assert mean_top_share(flat, entries, lambda e: e.attributes[0]) > 0.6
    assert mean_top_share(flat, entries, lambda e: e.attributes[1]) < 0.62
    assert mean_top_share(nested, entries, lambda e: e.attributes[1]) > 0.7
    with pytest.raises(InputError, match="Did you mean 'weather'"):
        load(table, attributes=["wether"], **options)


def test_a_group_stays_at_one_site(manifest, load, entries):
    path = manifest("label,group", [[i % 2, i // 5] for i in range(150)])
    groups = [{e.group for e in entries(site)} for site in load(path, sites_per_domain=3).sites]
    assert sum(map(len, groups)) == len(set.union(*groups)) == 30
