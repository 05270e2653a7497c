import json

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from fedwild.data.classes import distinct_names
from fedwild.data.files import open_files
from fedwild.data.options import DataOptions
from fedwild.data.sites import simulate
from fedwild.data.splits import SPLITS
from fedwild.errors import InputError
from fedwild.tasks.joints import mpii
from fedwild.tasks.joints.reader import Joints

SIZE = 100
# Each joint is a dot of its own colour, at a pixel counted from 0.
DOTS = {"right_ankle": (12, 50), "left_wrist": (30, 25), "head_top": (20, 10)}
COLOURS = {"right_ankle": 0, "left_wrist": 1, "head_top": 2}
LSP_INDEX = {"right_ankle": 0, "left_wrist": 11, "head_top": 13}
MPII_INDEX = {"right_ankle": 0, "left_wrist": 15, "head_top": 9}


def photo(path, shade=0, **saving):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.full((60, 80, 3), 20 + shade, np.uint8)
    for name, (x, y) in DOTS.items():
        pixels[y - 1 : y + 2, x - 1 : x + 2, COLOURS[name]] = 255
    Image.fromarray(pixels).save(path, **saving)


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def coco_person(image=0, **changes):
    marks = [
        value for flag, dot in zip((2, 1, 2), DOTS.values(), strict=True) for value in (*dot, flag)
    ]
    person = {"keypoints": [*marks, 0, 0, 0], "bbox": [8, 6, 26, 48]}
    return {"image_id": image, "category_id": 1} | person | changes


def write_coco(root, people=None, photos=1, size=(80, 60)):
    for n in range(photos):
        photo(root / f"train2017/{n}.png", n)
    content = {
        "images": [
            {"id": n, "file_name": f"{n}.png", "width": size[0], "height": size[1]}
            for n in range(photos)
        ],
        "annotations": people or [coco_person()],
        "categories": [
            {"id": 1, "name": "person", "keypoints": ["R Ankle", "wristLeft", "head-top", "nose"]}
        ],
    }
    put(root / "annotations/person_keypoints_train2017.json", content)


def lsp_joints(count=1):
    joints = np.zeros((14, 3, count))
    for name, (x, y) in DOTS.items():
        joints[LSP_INDEX[name]] = [[x + 1], [y + 1], [1]]
    return joints


def write_lsp(root, joints, numbers=(1,)):
    for n in numbers:
        photo(root / f"images/im{n:04}.png", n % 100)
    savemat(root / "joints.mat", {"joints": joints})


def write_lsp_extended(root):
    joints = lsp_joints()
    joints[5, :2] = 40  # Not visible, so the position means nothing.
    write_lsp(root, joints)


def write_lsp_original(root):
    joints = lsp_joints().transpose(1, 0, 2)
    joints[2] = 0
    joints[2, LSP_INDEX["left_wrist"]] = 1  # Occluded, and placed all the same.
    write_lsp(root, joints)
    photo(root / "visualized/im0001.png")


def write_mpii_json(root):
    photo(root / "images/0.png")
    joints, flags = [[40, 40]] * 16, [0] * 16
    for name, (x, y) in DOTS.items():
        joints[MPII_INDEX[name]], flags[MPII_INDEX[name]] = [x + 1, y + 1], 1
    row = {"image": "0.png", "center": [20, 26], "scale": 0.25}
    for name in ("train", "trainval"):
        put(root / f"annot/{name}.json", [row | {"joints": joints, "joints_vis": flags}])
    put(root / "annot/test.json", [row])


def structs(*rows):
    names = list(dict.fromkeys(name for row in rows for name in row))
    array = np.empty((1, len(rows)), [(name, object) for name in names])
    for index, row in enumerate(rows):
        array[0, index] = tuple(row.get(name, np.empty((0, 0))) for name in names)
    return array


def write_mpii_mat(root):
    points = structs(*({"id": MPII_INDEX[n], "x": x + 1, "y": y + 1} for n, (x, y) in DOTS.items()))
    unmarked = {"scale": 0.25, "objpos": {"x": 20, "y": 26}}
    person = unmarked | {"x1": 10, "y1": 5, "x2": 16, "y2": 13, "annopoints": {"point": points}}
    people = [structs(person, unmarked), unmarked, np.empty((0, 0))]
    for n in range(3):
        photo(root / f"images/{n}.png", n)
    photos = [{"image": {"name": f"{n}.png"}, "annorect": own} for n, own in enumerate(people)]
    savemat(root / "mpii_human_pose_v1_u12_1.mat", {"RELEASE": {"annolist": structs(*photos)}})


def read(root, cache=None):
    """Return the listing, and each person's example with their joints by name."""
    listing = Joints().list(root, cache or root.parent / "cache")
    [domain] = listing.domains.values()
    classes, people = distinct_names(domain.classes), []
    for entry in domain.entries:
        got = Joints().decode(listing.files, entry, classes, DataOptions(image_size=SIZE))
        marks = {} if isinstance(got, str) else got.annotations
        names = [classes[index] for index in marks.get("joint_classes", ())]
        people.append((got, dict(zip(names, marks.get("joints", ()), strict=True))))
    return listing, people


def assert_on_their_dots(example, joints):
    assert set(joints) == set(DOTS)
    for name, position in joints.items():
        glow = (example.pixels[..., COLOURS[name]] - 30.0).clip(0)
        rows, columns = np.indices(glow.shape) + 0.5
        centre = np.average(columns, weights=glow), np.average(rows, weights=glow)
        assert position * SIZE == pytest.approx(centre, abs=0.3)


def recognised(root):
    files = open_files(root)
    return Joints().recognises(files, [path for path in files.walk() if not path.endswith("/")])


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


@pytest.mark.parametrize(
    ("write", "extent"),
    [
        (write_coco, [60, 60, 0]),
        (write_mpii_json, [62, 62, 0]),
        (write_mpii_mat, [62, 62, 6]),
        (write_lsp_original, [80, 60, 0]),
        (write_lsp_extended, [80, 60, 0]),
    ],
)
def test_every_format_puts_the_same_names_on_the_same_dots(write, extent, root, zipped):
    write(root)
    for source in (root, zipped(root, "wrapper/")):
        listing, [(example, joints)] = read(source)
        assert_on_their_dots(example, joints)
        assert example.annotations["extent"].tolist() == extent
        assert [*listing.problems, *listing.faults, *example.faults] == []
        assert recognised(source)


def test_a_crop_is_padded_where_it_leaves_the_image(root):
    write_coco(root)
    _, [(example, _)] = read(root)
    assert (example.pixels[:, :13] == 0).all()
    assert (example.pixels[:, 17:] > 0).all()


def test_the_people_of_one_photo_stay_together(root, entries):
    boxes = [[8, 6, 26, 48 + n] for n in (0, 2, 4)]
    people = [
        coco_person(image, bbox=box, keypoints=[20, 20 + n, 2] + [0] * 9)
        for image in range(10)
        for n, box in enumerate(boxes)
    ]
    write_coco(root, people, photos=10)
    options = DataOptions(path=str(root), image_size=8, sites_per_domain=2)
    sites = simulate(options, 0, Joints()).sites
    held = [[entry.path for entry in entries(site, split)] for site in sites for split in SPLITS]
    assert sum(map(len, held)) == 30
    assert {paths.count(path) for paths in held for path in paths} == {3}


@pytest.mark.parametrize(
    ("write", "count"), [(write_mpii_json, "1 person is"), (write_mpii_mat, "2 people are")]
)
def test_people_without_a_joint_are_counted(write, count, root):
    write(root)
    assert any(f"{count} left out for having no marked" in note for note in read(root)[0].notes)


def test_faults_in_a_person_are_reported(root):
    marks = coco_person()["keypoints"][:9]
    people = [
        coco_person(keypoints=[*marks, -3, 30, 2]),  # In the crop's padding.
        coco_person(keypoints=[*marks, 75, 30, 2]),  # In the image, beyond the crop.
        coco_person(keypoints=[*marks, None, 30, 2], bbox=None),
        coco_person(),
        coco_person(keypoints=marks),
        coco_person(keypoints=[500, 500, 2] * 4),
    ]
    write_coco(root, people)
    listing, [*kept, (nowhere, _)] = read(root)
    for example, joints in kept:
        assert_on_their_dots(example, joints)
    assert [example.faults for example, _ in kept] == [
        ("outside the image or the crop, and dropped: nose",),
        ("outside the image or the crop, and dropped: nose",),
        ("a person has no usable box; cropped around their joints",),
    ]
    assert "all of a person's joints lie outside" in nowhere
    assert [fault for _, fault in listing.faults] == [
        "a person's keypoints are not 3 x 4; left out",
        "a joint's position is not a number; dropped",
        "a person is there twice; kept once",
    ]


def test_joints_follow_exif_rotation_and_a_resize(root):
    marks = [value for x, y in DOTS.values() for value in (2 * x + 0.5, 2 * y + 0.5, 2)]
    person = coco_person(keypoints=[*marks, 0, 0, 0], bbox=[16, 12, 52, 96])
    write_coco(root, [person], size=(160, 120))
    exif = Image.Exif()
    exif[0x0112] = 6
    photo(root / "train2017/0.png", exif=exif)
    _, [(example, joints)] = read(root)
    assert_on_their_dots(example, joints)
    assert joints["head_top"][0] > joints["right_ankle"][0] + 0.5
    assert len(example.faults) == 2


def test_a_missing_lsp_image_does_not_shift_the_others(root):
    joints = lsp_joints(3)
    joints[:, :2, :2] += 9
    write_lsp(root, joints, numbers=(1, 3))
    listing, [_, last] = read(root)
    assert_on_their_dots(*last)
    assert listing.faults == [("joints.mat", "1 of its people have no image; dropped")]


def test_the_original_lsp_keeps_its_authors_split(root):
    write_lsp(root, lsp_joints(2000).transpose(1, 0, 2), numbers=(1000, 1001))
    assert [entry.split for entry in read(root)[0].domains["data"].entries] == ["train", "test"]


def test_extended_lsp_that_was_transposed_keeps_its_flags(root):
    joints = np.full((3, 14, 1), 1.0)
    joints[:, 13, 0] = 30, 30, 0
    write_lsp(root, joints)
    _, [(_, marked)] = read(root)
    assert (len(marked), "head_top" in marked) == (13, False)


@pytest.mark.parametrize(
    ("joints", "numbers", "cause"),
    [
        (np.zeros((16, 3, 2)), (1, 2), "must be 3 x 14 x N or 14 x 3 x N"),
        (lsp_joints(2), (1, 2, 3), "2 people, but the images are numbered 1 to 3"),
        (None, (1,), "not a MATLAB file"),
    ],
)
def test_an_unusable_lsp_file_is_refused(joints, numbers, cause, root):
    write_lsp(root, lsp_joints() if joints is None else joints, numbers)
    if joints is None:
        (root / "joints.mat").write_bytes((root / "joints.mat").read_bytes()[:200])
    with pytest.raises(InputError, match=cause):
        read(root)


def test_the_mpii_file_is_parsed_once(root, monkeypatch):
    write_mpii_mat(root)
    first = read(root)[0].domains
    monkeypatch.delattr(mpii, "read_mat")
    assert read(root)[0].domains == first


def test_boxes_alone_are_not_pose_data(root):
    photo(root / "images/0.png")
    content = {"images": [{"id": 0, "file_name": "0.png"}], "categories": [{"id": 1, "name": "a"}]}
    box = {"image_id": 0, "category_id": 1, "bbox": [1, 1, 5, 5]}
    put(root / "annotations/instances_train.json", content | {"annotations": [box]})
    assert not recognised(root)
    with pytest.raises(InputError, match="no annotated example"):
        read(root)


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "classes", "people", "joints"),
    [("lsp_pose", 14, 400, 4864), ("tiny_coco", 17, 103, 1034)],
)
def test_real_people(name, classes, people, joints, real_data, tmp_path):
    listing, found = read(real_data / f"{name}.zip", tmp_path)
    assert (len(listing.domains[name].classes), len(found)) == (classes, people)
    assert sum(len(marked) for _, marked in found) == joints
