import json
from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageOps

from fedwild.data.classes import distinct_names
from fedwild.data.files import open_files
from fedwild.data.options import DataOptions
from fedwild.data.sites import simulate
from fedwild.errors import InputError
from fedwild.tasks.boxes.reader import Boxes

WIDTH, HEIGHT = 40, 20
CAT, DOG = ("cat", 4, 2, 20, 10), ("dog", 0, 8, 40, 20)
NAMES = ["dog", "cat"]  # Not in sorted order, so that a format's numbers cannot pass for indices.
SET = {"train": {"a": [CAT, DOG], "b": [DOG], "c": []}, "val": {"d": [CAT]}, "test": {"e": [DOG]}}


def put(path, content=None, size=(WIDTH, HEIGHT)):
    """Write text or JSON, or else an image of noise."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if content is None:
        rng = np.random.default_rng(list(path.stem.encode()))
        Image.fromarray(rng.integers(256, size=(*size[::-1], 3), dtype=np.uint8)).save(path)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content))


def coco_json(images, size=(WIDTH, HEIGHT)):
    return {
        "images": [
            {"id": n, "file_name": f"{stem}.png", "width": size[0], "height": size[1]}
            for n, stem in enumerate(images)
        ],
        "annotations": [
            {"image_id": n, "category_id": 7 + NAMES.index(name), "bbox": [x, y, r - x, b - y]}
            for n, boxes in enumerate(images.values())
            for name, x, y, r, b in boxes
        ],
        "categories": [{"id": 7 + n, "name": name} for n, name in enumerate(NAMES)],
    }


def voc_xml(boxes, extra=""):
    objects = "".join(
        f"<object><name>{name}</name>{extra}<bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin>"
        f"<xmax>{r}</xmax><ymax>{b}</ymax></bndbox></object>"
        for name, x, y, r, b in boxes
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    return f"<annotation>{size}{objects}</annotation>"


def yolo_text(boxes):
    return "".join(
        f"{NAMES.index(name)} {(x + r) / 2 / WIDTH} {(y + b) / 2 / HEIGHT} "
        f"{(r - x) / WIDTH} {(b - y) / HEIGHT}\n"
        for name, x, y, r, b in boxes
    )


def bdd_frame(stem, boxes):
    labels = [
        {"category": name, "box2d": {"x1": x, "y1": y, "x2": r - 1, "y2": b - 1}}
        for name, x, y, r, b in boxes
    ]
    return {"name": f"{stem}.png"} | ({"labels": labels} if labels else {})


def write_coco(root, data, images="{}2017", labels="annotations/instances_{}2017.json"):
    for split, own in data.items():
        put(root / labels.format(split), coco_json(own))
        for stem in own:
            put(root / images.format(split) / f"{stem}.png")


def write_voc(root, data, images="JPEGImages", labels="Annotations"):
    for split, own in data.items():
        for stem, boxes in own.items():
            put(root / images.format(split) / f"{stem}.png")
            put(root / labels.format(split) / f"{stem}.xml", voc_xml(boxes))
        if "{}" not in images:
            put(root / f"ImageSets/Main/{split}.txt", "\n".join(own))
    put(root / "ImageSets/Main/trainval.txt", "\n".join([*data["train"], *data.get("val", ())]))


def write_yolo(root, data, images="images/{}", labels="labels/{}"):
    put(root / "data.yaml", f"names: {NAMES}")
    for split, own in data.items():
        for stem, boxes in own.items():
            put(root / images.format(split) / f"{stem}.png")
            put(root / labels.format(split) / f"{stem}.txt", yolo_text(boxes))


def write_bdd(root, data, labels="labels/det_20/det_{}.json"):
    for split, own in data.items():
        put(root / labels.format(split), [bdd_frame(*each) for each in own.items()])
        for stem in own:
            put(root / "images/100k" / split / f"{stem}.png")


class Read:
    """All that the reader makes of a data set, with boxes in the upright file's pixels."""

    def __init__(self, root):
        self.listing = listing = Boxes().list(root, root.parent / "cache")
        self.splits, self.boxes, self.crowds = {}, {}, {}
        self.left_out = dict(listing.problems)
        said = [*listing.notes, *(fault for _, fault in listing.faults)]
        for domain in listing.domains.values():
            self.classes = distinct_names(domain.classes)
            for entry in domain.entries:
                got = Boxes().decode(listing.files, entry, self.classes, DataOptions(image_size=8))
                if isinstance(got, str):
                    self.left_out[entry.path] = got
                else:
                    self.keep(entry, got)
                    said += got.faults
        self.said = "\n".join(said)

    def keep(self, entry, got):
        stem = entry.path.rpartition("/")[2].partition(".")[0]
        corners = (got.annotations["boxes"].astype(float) * ([got.width, got.height] * 2)).round(3)
        names = [self.classes[index] for index in got.annotations["box_classes"]]
        self.boxes[stem] = [(name, *box) for name, box in zip(names, corners.tolist(), strict=True)]
        self.splits.setdefault(entry.split, {})[stem] = self.boxes[stem]
        self.crowds[stem] = got.annotations["crowds"].tolist()


def recognised(root):
    files = open_files(root)
    return Boxes().recognises(files, [path for path in files.walk() if not path.endswith("/")])


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


@pytest.mark.parametrize(
    ("write", "places"),
    [
        (write_coco, ()),
        (write_coco, ("{}", "{}/_annotations.coco.json")),
        (write_coco, ("images", "annotations/{}.json")),
        (write_voc, ()),
        (write_voc, ("{}", "{}")),
        (write_yolo, ()),
        (write_yolo, ("{}/images", "{}/labels")),
        (write_yolo, ("obj_{}_data", "obj_{}_data")),
        (write_bdd, ()),
        (write_bdd, ("labels/bdd100k_labels_images_{}.json",)),
    ],
)
def test_one_set_in_every_format_gives_the_same_boxes(write, places, root, zipped):
    write(root, SET, *places)
    for source in (root, zipped(root, "wrapper/")):
        read = Read(source)
        assert (read.splits, read.classes) == (SET, ["cat", "dog"])
        assert read.listing.problems == read.listing.faults == []
        assert "without objects are kept as background" in read.said
        assert recognised(source)


def test_domains_in_different_formats_share_classes_and_attributes(root):
    write_bdd(root / "city", SET)
    write_yolo(root / "farm", {"train": {"f": [DOG], "g": [DOG]}})
    (root / "farm/data.yaml").rename(root / "data.yaml")
    read = Read(root)
    assert list(read.listing.domains) == ["city", "farm"]
    assert read.boxes["f"] == read.boxes["b"] == [DOG]
    assert read.listing.domains["farm"].entries[0].attributes == ("undefined",) * 3


def test_bdd_attributes_decide_the_sites(root, entries):
    write_bdd(root, {"train": {f"i{n}": [CAT] for n in range(12)}})
    put(root / "images/10k/train/i0.png")
    frames = [bdd_frame(f"i{n}", [CAT]) for n in range(12)]
    for n, frame in enumerate(frames):
        frame["attributes"] = {"weather": ["rainy", "clear"][n % 2], "timeofday": "night"}
        frame["labels"].append({"category": "lane", "poly2d": []})
    put(root / "labels/det_20/det_train.json", frames)
    options = DataOptions(
        path=str(root),
        image_size=8,
        partition="attributes",
        attributes=["weather"],
        alpha=0.001,
        sites_per_domain=2,
    )
    sites = simulate(options, 0, Boxes()).sites
    held = [Counter(entry.attributes for entry in entries(site)) for site in sites]
    assert sorted(each for counts in held for each in counts.items()) == [
        ((weather, "undefined", "night"), 6) for weather in ("clear", "rainy")
    ]
    assert list(sites[0].classes) == ["cat"]


def test_shrunk_copies_of_bdd_frames_keep_their_boxes(root):
    frame = bdd_frame("", [("car", 640, 360, 1280, 720)]) | {"name": "0000f77c-6257be58.jpg"}
    put(root / "labels/det_train.json", [frame])
    put(root / "images" / frame["name"], size=(32, 18))
    assert Read(root).boxes == {"0000f77c-6257be58": [("car", 16, 9, 32, 18)]}


def test_crowds_come_from_each_format(root):
    coco, frame = coco_json({"a": [CAT, DOG]}), bdd_frame("b", [CAT, DOG])
    coco["annotations"][1]["iscrowd"] = 1
    frame["labels"][0]["attributes"] = {"crowd": True}
    put(root / "x/instances.json", coco)
    put(root / "y/det_train.json", [frame])
    put(root / "z/c.xml", voc_xml([CAT], "<difficult>1</difficult>"))
    put(root / "z/d.xml", voc_xml([CAT], "<difficult>0</difficult>"))
    for image in ("x/a", "y/b", "z/c", "z/d"):
        put(root / f"{image}.png")
    assert Read(root).crowds == {"a": [False, True], "b": [True, False], "c": [True], "d": [False]}


@pytest.mark.parametrize(
    ("given", "kept", "fault"),
    [
        ((5, 5, 5, 9), None, "no area; dropped"),
        ((9, 9, 5, 5), (5, 5, 9, 9), "reversed corners"),
        ((5, float("nan"), 9, 9), None, "not a number"),
        ((-5, 5, 50, 9), (0, 5, 40, 9), "clipped"),
        ((45, 5, 50, 9), None, "no area within the image"),
        (CAT[1:], None, "twice"),
        ((-1, 5, 9, 9), (0, 5, 9, 9), ""),
    ],
)
def test_unsound_boxes_are_mended_or_dropped(given, kept, fault, root):
    write_coco(root, {"train": {"a": [CAT, ("cat", *given)]}})
    read = Read(root)
    assert read.boxes["a"] == [CAT] + ([("cat", *kept)] if kept else [])
    assert fault in read.said if fault else not read.said


def test_a_stray_click_in_voc_is_no_box_and_a_part_is_no_object(root):
    part = "<part><name>paw</name><bndbox><xmin>1</xmin></bndbox></part>"
    put(root / "a.png")
    put(root / "a.xml", voc_xml([CAT, ("cat", 4, 4, 5, 5)], part))
    assert Read(root).boxes == {"a": [CAT]}


def test_unknown_ids_and_absent_images_in_coco_are_reported(root):
    write_coco(root, {"train": {"a": [CAT], "unnamed": []}, "val": {"b": [CAT]}})
    coco = coco_json({"a": [CAT, CAT, DOG], "absent": [DOG], "b": [DOG]})
    coco["annotations"][0]["image_id"] = "0"
    coco["annotations"][1]["image_id"] = 98
    coco["annotations"][2]["category_id"] = 99
    coco["categories"] += [{"id": 0, "name": "pets"}, {"id": 5}]
    coco["categories"][0]["supercategory"] = "pets"
    put(root / "annotations/instances_train2017.json", coco)
    put(root / "annotations/captions_train2017.json", "not read")
    read = Read(root)
    assert read.splits == {"train": {"a": [CAT]}, "val": {"b": [CAT]}}
    assert read.classes == ["5", "cat", "dog"]
    assert "category 5 has no name" in read.said
    assert "no such image" in read.left_out["absent.png"]
    assert "another split's" in read.left_out["b.png"]
    for words in ("image id 98", "category id 99", "left out: train2017/unnamed.png"):
        assert words in read.said


def test_images_of_one_name_stay_with_their_own_split(root):
    data = {"train": {"a": [CAT]}, "val": {"a": [DOG]}}
    write_coco(root, data)
    assert Read(root).splits == data


def test_a_name_that_fits_several_images_needs_its_folder(root):
    put(root / "instances.json", coco_json({"x/a": [CAT], "y\\a": [DOG], "a": [DOG]}))
    for video in "xy":
        put(root / f"images/{video}/a.png")
    read = Read(root)
    named = {e.path: e.details.boxes[0].name for e in read.listing.domains["data"].entries}
    assert named == {"images/x/a.png": "cat", "images/y/a.png": "dog"}
    assert "it could be images/x/a.png, images/y/a.png" in read.left_out["a.png"]


def test_an_image_in_two_splits_is_only_scored(root):
    write_coco(root / "x", {"train": {"a": [CAT], "b": [CAT]}, "val": {"a": [DOG]}}, "images")
    write_voc(root / "y", {"train": {"c": [CAT], "d": [CAT]}, "test": {"c": [CAT]}})
    read = Read(root)
    assert read.splits == {
        "train": {"b": [CAT], "d": [CAT]},
        "val": {"a": [CAT, DOG]},
        "test": {"c": [CAT]},
    }
    assert len(read.listing.faults) == 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"images": [', "not JSON"),
        ({"images": {"id": 1}}, "list of objects"),
        ({"images": [{"id": 1, "file_name": "a"}, {"id": 1, "file_name": "b"}]}, "have the id 1"),
    ],
)
def test_a_broken_file_of_a_whole_split_stops_the_listing(content, cause, root):
    write_coco(root, SET)
    put(root / "annotations/instances_val2017.json", content)
    with pytest.raises(InputError, match=rf"instances_val2017\.json: .*{cause}"):
        Read(root)


@pytest.mark.parametrize(
    ("label", "content", "cause"),
    [
        ("Annotations/b.xml", voc_xml([CAT])[:-9], "not XML"),
        ("Annotations/b.xml", "", "not XML"),
        ("Annotations/b.xml", '<!DOCTYPE a [<!ENTITY e "x">]><annotation/>', "entities"),
        ("Annotations/b.xml", "<annotations><image/></annotations>", "VOC's is <annotation>"),
        ("Annotations/b.xml", voc_xml([CAT]).replace(">5<", ">5,5<"), "<xmin> must be a number"),
        ("labels/train/b.txt", "0 0,5 0,5 0,2 0,2", "line 1 must be numbers"),
        ("labels/train/b.txt", "\n0 .5 .5 .2 .2 .9 .9 .97", "line 2 has 8 values"),
        ("labels/train/b.txt", ".5 .5 .2 .2 0", "no class number"),
        ("labels/train/b.txt", "0 4 2 20 10", "look like corners"),
        ("labels/train/b.txt", "0 12 6 16 8\n0 .5 .5 .2 .2", "some in shares"),
    ],
)
def test_an_unparsable_label_file_leaves_its_image_out(label, content, cause, root):
    (write_voc if label.endswith("xml") else write_yolo)(root, SET)
    put(root / label, content)
    read = Read(root)
    [(path, why)] = read.left_out.items()
    assert path.endswith("b.png")
    assert cause in why
    assert "b" not in read.boxes


def test_shares_in_a_format_of_pixels_are_refused(root):
    write_coco(root, {"train": {"a": [("cat", 0.1, 0.1, 0.5, 0.5)]}})
    assert "in shares" in Read(root).left_out["train2017/a.png"]


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("1 12 6 16 8", "in pixels"),
        ("1 .1 .1 .5 .2 .3 .5", ""),
        ("\ufeff1.0\t.3 .3 .4 .4  # a remark\r\n\r\n", ""),
        ("1 .3 .3 .4 .4\n2 .5 .5 .1 .1", "class 2 has no name"),
    ],
)
def test_yolo_lines_in_other_forms(line, fault, root):
    write_yolo(root, {"train": {"test1": []}})
    put(root / "labels/train/test1.txt", line)
    read = Read(root)
    assert read.boxes == {"test1": [CAT]}
    assert fault in read.said if fault else not read.said


def test_yolo_keypoints_are_not_taken_for_a_polygon(root):
    write_yolo(root, {"train": {"a": []}})
    put(root / "data.yaml", f"names: {NAMES}\nkpt_shape: [1, 2]")
    put(root / "labels/train/a.txt", "1 .3 .3 .4 .4 .9 .9")
    assert Read(root).boxes == {"a": [CAT]}


@pytest.mark.parametrize(
    ("path", "content", "name"),
    [
        ("set.yml", "names:\n  1: no\n  0: yes", "no"),
        ("labels/train/classes.txt", "dog\r\nwild cat\r\n", "wild cat"),
        ("obj.names", "dog\ncat\n", "cat"),
        ("other.yaml", "epochs: 3", "1"),
    ],
)
def test_yolo_class_names(path, content, name, root):
    write_yolo(root, {"train": {"a": [CAT]}})
    (root / "data.yaml").unlink()
    put(root / path, content)
    read = Read(root)
    assert (read.boxes, read.left_out) == ({"a": [(name, *CAT[1:])]}, {})


def test_yolo_splits_may_be_lists(root):
    write_yolo(root, SET, "images", "labels")
    for split, own in SET.items():
        put(
            root / f"{split}.txt", "".join(f"C:\\set\\images\\{stem}.png\n" for stem in [*own, "z"])
        )
    read = Read(root)
    assert read.splits == SET
    assert "lists what is no image; skipped: z.png" in read.said


def test_a_missing_label_is_background_and_a_missing_image_is_an_orphan(root):
    write_yolo(root, SET)
    (root / "labels/train/b.txt").rename(root / "labels/train/orphan.txt")
    read = Read(root)
    assert read.boxes["b"] == []
    assert "without a label file are kept as background: images/train/b.png" in read.said
    assert read.left_out == {"labels/train/orphan.txt": "a label file without an image"}


def test_a_label_that_fits_two_images_goes_with_neither(root):
    write_yolo(root, SET)
    put(root / "images/train/b.jpg")
    assert set(Read(root).left_out) == {"images/train/b.jpg", "images/train/b.png"}


@pytest.mark.parametrize("write", [write_coco, write_voc, write_yolo, write_bdd])
def test_an_unlabelled_test_set_is_not_scored_as_empty(write, root):
    write(root, SET | {"test": {"e": [], "f": []}})
    for label in root.rglob("f.[tx][xm][tl]"):
        label.unlink()
    read = Read(root)
    assert set(read.splits) == {"train", "val"}
    assert "taken as unlabelled" in read.said


def test_masks_beside_voc_are_not_background(root):
    write_voc(root, SET)
    put(root / "SegmentationClass/a.png")
    assert len(Read(root).listing.domains["data"].entries) == 5


def test_boxes_follow_a_resized_image_but_not_one_turned_without_a_trace(root):
    write_voc(root, SET)
    put(root / "JPEGImages/d.png", size=(20, 10))
    put(root / "JPEGImages/b.png", size=(20, 40))
    read = Read(root)
    assert read.boxes["d"] == [("cat", 2, 1, 10, 5)]
    assert "annotated at 40 x 20 but the file is 20 x 10" in read.said
    assert "turn the image back" in read.left_out["JPEGImages/b.png"]


@pytest.mark.parametrize(
    ("orientation", "as_stored"), [*((n, False) for n in (3, 6)), *((n, True) for n in range(5, 9))]
)
def test_boxes_follow_exif_rotation_from_either_frame(orientation, as_stored, root):
    image, exif = Image.new("RGB", (WIDTH, HEIGHT)), Image.Exif()
    image.paste("white", CAT[1:])
    exif[0x0112] = orientation
    root.mkdir()
    image.save(root / "a.png", exif=exif)
    with Image.open(root / "a.png") as saved:
        upright = ImageOps.exif_transpose(saved)
    shown = image if as_stored else upright
    put(root / "instances.json", coco_json({"a": [("cat", *shown.getbbox())]}, shown.size))
    read = Read(root)
    assert read.boxes["a"] == [("cat", *upright.getbbox())]
    assert ("EXIF" in read.said) == (as_stored or orientation == 3)


def test_other_data_is_not_recognised(root):
    for path in ("cat/a.png", "dog/b.png"):
        put(root / path)
    put(root / "cat/a.txt", "1 cat on a mat")
    put(root / "dog/b.xml", "<camera/>")
    assert not recognised(root)
    put(root / "annotations/notes.json", {"by": "us"})
    assert not recognised(root)
    with pytest.raises(InputError, match="no annotated example"):
        Read(root)


@pytest.mark.real_data
def test_bccd(real_data):
    read = Read(real_data / "bccd_voc.zip")
    assert {split: len(own) for split, own in read.splits.items()} == {
        "train": 205,
        "val": 87,
        "test": 72,
    }
    assert sum(map(len, read.boxes.values())) == 4888 - 2
    assert read.said.splitlines() == ["a box of 'RBC' has no area; dropped"] * 2


@pytest.mark.real_data
def test_coco128(real_data):
    read = Read(real_data / "coco128_yolo.zip")
    assert (len(read.classes), len(read.boxes), len(read.left_out)) == (80, 256, 2)
    assert sum(map(len, read.splits["train"].values())) == 929


@pytest.mark.real_data
@pytest.mark.parametrize("split", ["train", "val"])
def test_tiny_coco_agrees_with_pycocotools(split, real_data):
    from pycocotools.coco import COCO

    read, coco = Read(real_data / "tiny_coco.zip"), COCO()
    [path] = (p for p in read.listing.files.walk() if p.endswith(f"instances_{split}2017.json"))
    with read.listing.files.open(path, 1 << 30) as file:
        coco.dataset = json.load(file)
    coco.createIndex()
    assert len(read.splits[split]) == len(coco.imgs)
    for image in coco.imgs.values():
        stem, objects = image["file_name"][:-4], coco.loadAnns(coco.getAnnIds(image["id"]))
        assert read.crowds[stem] == [bool(each["iscrowd"]) for each in objects]
        for (name, x, y, right, bottom), each in zip(read.boxes[stem], objects, strict=True):
            assert name == coco.cats[each["category_id"]]["name"]
            assert [x, y, right - x, bottom - y] == pytest.approx(each["bbox"], abs=0.02)
