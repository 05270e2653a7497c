import numpy as np
import pytest
from PIL import Image

from fedwild.data.files import open_files
from fedwild.data.options import DataOptions
from fedwild.data.sites import simulate
from fedwild.data.splits import SPLITS
from fedwild.errors import InputError
from fedwild.tasks.identities.reader import Identities


@pytest.fixture
def written(tmp_path, picture):
    def written(paths):
        for path in paths:
            (tmp_path / "data" / path).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture(path)).save(tmp_path / "data" / path)
        return tmp_path / "data"

    return written


def listed(root, **arguments):
    listing = Identities().list(root, root, **arguments)
    return listing, {e.path: e for domain in listing.domains.values() for e in domain.entries}


def identities(site, split):
    examples = site.examples(split, [])
    return examples.annotations(np.arange(len(examples))).get("identity", np.empty((0, 2)))


def test_a_person_is_in_one_split_at_one_site_and_is_never_a_class(folders):
    root = folders({f"{domain}/person{n}": 2 for domain in "ab" for n in range(20)})
    sites = simulate(DataOptions(path=str(root), image_size=8), 0, Identities()).sites
    held = [set(identities(site, split)[:, 0].tolist()) for site in sites for split in SPLITS]
    assert sum(map(len, held)) == len(set().union(*held)) == 40
    assert [list(site.classes) for site in sites] == [[]] * 4
    assert sum(site.count("test") for site in sites) >= 8


def test_market_names_give_people_cameras_and_splits(written):
    names = {
        "bounding_box_train": ["0002_c1s1_000451_03", "0005_c2_f0046985"],
        "query": ["0007_c3s1_000001_00"],
        "bounding_box_test": ["0007_c6s1_000002_01", "-1_c1s1_1", "0000_c1s1_1", "0000_c1s1_2"],
        "gt_bbox": ["0002_c1s1_000451_00"],
    }
    root = written(f"Market/{folder}/{name}.jpg" for folder in names for name in names[folder])
    listing, entries = listed(root)
    seen = {path.rpartition("/")[2][:-4]: (e.split, *e.details) for path, e in entries.items()}
    assert len(seen) == 6
    assert seen["0005_c2_f0046985"][::2] == ("train", 2)
    assert seen["0007_c3s1_000001_00"] == ("test", seen["0007_c6s1_000002_01"][1], 3)
    assert seen["0000_c1s1_1"][1] != seen["0000_c1s1_2"][1]
    assert all(any(word in note for note in listing.notes) for word in ("junk", "gt_bbox"))
    assert Identities().recognises(open_files(root), list(entries))


@pytest.mark.parametrize("pattern", ["{d}/{p}_c{c}.png", "{d}/{p}/{p}_c{c}.png"])
def test_an_id_in_two_domains_is_two_people_and_camera_zero_is_known(written, pattern):
    root = written(pattern.format(d=d, p=p, c=c) for d in "ab" for p in "12" for c in "01")
    listing, entries = listed(root)
    assert list(listing.domains) == ["a", "b"]
    assert len({e.details[0] for e in entries.values()}) == 4
    assert {e.details[1] for e in entries.values()} == {1, 2}
    assert listed(root, own_domain="b")[1].items() < entries.items()


def test_single_images_strays_and_people_in_two_splits_are_reported(folders):
    root = folders({"train/ann": 2, "train/bo": 1, "test/ann": 2, "train": 1})
    listing, entries = listed(root)
    single, both = listing.notes
    assert "1 of 2 people have one image" in single
    assert "also in val or test (ann)" in both
    assert [path for path, _ in listing.problems] == ["train/0.png"]
    assert not Identities().recognises(open_files(root), list(entries))


def test_a_person_may_be_called_test(folders):
    _, entries = listed(folders({"ann": 2, "test": 2}))
    assert [entry.split for entry in entries.values()] == [None] * 4


@pytest.mark.parametrize("folder", [".", "all"])
def test_images_that_name_no_people_are_refused(folders, folder):
    with pytest.raises(InputError, match="<person>/<image>"):
        listed(folders({folder: 3}))


@pytest.mark.real_data
@pytest.mark.parametrize(("name", "people", "cameras"), [("orl_faces", 40, 1), ("reid", 1082, 2)])
def test_real_people(name, people, cameras, real_data):
    details = [entry.details for entry in listed(real_data / f"{name}.zip")[1].values()]
    assert [len(set(column)) for column in zip(*details, strict=True)] == [people, cameras]
