"""Epsilon is about one image, so one image must change no more than is accounted for."""

import hashlib

import numpy as np
import pytest

from fedwild.data.options import DataOptions
from fedwild.data.sites import local_site, simulate
from fedwild.tasks.identities.reader import Identities

HEADER = "label,domain,group,scanner"
ROWS = [
    ["abc"[i % 3], "xy"[i % 2], f"p{i % 21}" if i % 3 == 0 else "", f"s{i // 7 % 2}"]
    for i in range(120)
]


@pytest.mark.parametrize(
    ("options", "most"),
    [
        ({}, 1),
        ({"sites_per_domain": 3}, 1),
        ({"sites_per_domain": 2, "partition": "iid"}, 1),
        ({"sites_per_domain": 2, "partition": "dirichlet", "alpha": 5}, 1),
        ({"sites_per_domain": 2, "partition": "quantity", "alpha": 5}, 1),
        ({"sites_per_domain": 2, "partition": "classes"}, 1),
        ({"sites_per_domain": 2, "server_labels": 4}, 1),
        ({"max_per_site": 20}, 2),
        ({"share_per_site": 0.4}, 2),
        ({"labels_per_class": 6}, 2),
        ({"max_per_site": 20, "labels_per_class": 6}, 3),
    ],
    ids=str,
)
def test_one_image_changes_no_more_than_is_accounted_for(options, most, manifest, load, entries):
    path = manifest(HEADER, ROWS)
    lines = path.read_text().splitlines()

    def places(*splits):
        sites = load(path, seed=1, **options).sites
        return {(s.name, part, e.path) for s in sites for part in splits for e in entries(s, part)}

    trained, scored, changes = places("train"), places("val", "calibration", "test"), []
    for row in np.random.default_rng(0).choice(len(ROWS), 25, replace=False).tolist():
        path.write_text("\n".join(lines[: row + 1] + lines[row + 2 :]))
        changes.append(len(places("train") ^ trained))
        others = {place for place in scored if place[2] != f"images/{row}.png"}
        assert places("val", "calibration", "test") == others
    assert max(changes) == most == DataOptions(**options).images_changed_by_one


def test_a_person_has_one_split_whatever_the_site_calls_its_domain(folders, entries, tmp_path):
    root = folders({f"{domain}/person{n}": 2 for domain in "ab" for n in range(20)})
    options = DataOptions(path=str(root), image_size=8, sites_per_domain=1)
    simulated = simulate(options, 0, Identities()).sites[0]
    deployed = local_site(
        "s", "gate", root / "a", options, 0, held_out=False, cache_dir=tmp_path, reader=Identities()
    )
    tested = {f"a/{entry.path}" for entry in entries(deployed, "test")}
    assert tested == {entry.path for entry in entries(simulated, "test")} != set()


@pytest.mark.parametrize(
    ("options", "in_0_1_0"),
    [
        ({}, "9c4fd56c955b"),
        ({"partition": "dirichlet", "max_per_site": 9, "labels_per_class": 2}, "866424003404"),
        ({"partition": "iid", "server_labels": 3, "share_per_site": 0.1}, "04fce56703d7"),
        ({"partition": "attributes", "attributes": ["scanner", "scanner"]}, "1e5d7628d2e9"),
    ],
    ids=str,
)
def test_the_balanced_rule_divides_as_0_1_0_did(options, in_0_1_0, manifest, load):
    run = load(manifest(HEADER, ROWS), 3, sites_per_domain=2, split_rule="balanced", **options)
    stamps = "".join(site.fingerprint for site in [*run.sites, *filter(None, [run.server])])
    assert hashlib.sha256(stamps.encode()).hexdigest()[:12] == in_0_1_0
