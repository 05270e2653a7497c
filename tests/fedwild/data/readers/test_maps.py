"""Layouts, masks and stored maps, read as a site reads them."""

import shutil
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFilter

from fedwild.data.classes import distinct_names
from fedwild.data.files import open_files
from fedwild.data.options import DataOptions
from fedwild.data.sites import simulate
from fedwild.errors import InputError
from fedwild.tasks.maps import values as census
from fedwild.tasks.maps.folders import TARGETS
from fedwild.tasks.maps.reader import Maps
from fedwild.tasks.maps.sidecars import parse_names

SIZE = 32
RED, GREEN = (200, 0, 0), (0, 200, 0)


def save(path, values=None, palette=None, orientation=None):
    """Write an array, or else an image of noise that no other path has."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if values is None:
        rng = np.random.default_rng(zlib.crc32("/".join(path.parts[-4:]).encode()))
        values = rng.integers(256, size=(SIZE, SIZE, 3), dtype=np.uint8)
    if path.suffix == ".npy":
        return np.save(path, values)
    image, exif = Image.fromarray(values), Image.Exif()
    if palette is not None:
        image.putpalette(np.ravel(palette).tolist())
    if orientation:
        exif[0x0112] = orientation
    return image.save(path, **({"exif": exif} if orientation else {}))


def bands(*values, dtype=np.uint8):
    """A mask of upright bands, one for each value or colour."""
    return np.array(values, dtype)[np.tile(np.arange(SIZE) * len(values) // SIZE, (SIZE, 1))]


def write(root, *maps, folder="masks", suffix="png", **how):
    for index, values in enumerate(maps):
        save(root / "images" / f"{index}.png")
        save(root / folder / f"{index}.{suffix}", values, **how)
    return root


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDWILD_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def read(cache):
    """Return the one domain's classes, and what each entry decodes to."""

    def read(path, *targets, size=SIZE):
        reader = Maps(targets or ("segmentation",))
        listing = reader.list(path, cache)
        [domain] = listing.domains.values()
        classes, options = distinct_names(domain.classes), DataOptions(image_size=size)
        return classes, [reader.decode(listing.files, e, classes, options) for e in domain.entries]

    return read


def named(classes, example):
    return np.array([*classes, "-"])[example.annotations["pixel_classes"]]


def across(classes, example):
    """The classes along the middle row, without repeats."""
    return list(dict.fromkeys(named(classes, example)[SIZE // 2].tolist()))


@pytest.mark.parametrize(
    ("image", "mask", "split"),
    [
        ("images/a.jpg", "masks/a.png", None),
        ("val/images/a.jpg", "val/labels/a_mask.png", "val"),
        ("images/training/a.jpg", "annotations/training/A.PNG", "train"),
        ("test_images/a.jpg", "test_masks/a.jpg.png", "test"),
        ("wrapper/Images/img_7.jpg", "wrapper/Ground Truth/mask_7.png", None),
        ("images/x/img_7.jpg", "gt/x/img_7_gt.tif", None),
        ("images/site/images/a.jpg", "images/site/masks/a.png", None),
        ("test/site/images/a.jpg", "test/site/masks/a.png", "test"),
    ],
)
def test_layouts_pair_an_image_with_its_mask(root, cache, image, mask, split):
    save(root / image)
    save(root / mask, bands(0, 255))
    for source in (root, shutil.make_archive(root, "zip", root)):
        [domain] = Maps().list(source, cache).domains.values()
        assert [(e.path, e.companions, e.split) for e in domain.entries] == [
            (image, (mask,), split)
        ]
    assert Maps().recognises(open_files(root), [image, mask])


@pytest.mark.parametrize(
    "paths",
    [
        ["images/train/a.jpg", "labels/train/a.txt"],
        ["cat/a.jpg", "dog/a.jpg"],
        ["images/a.jpg", "masks/b.jpg"],
        ["JPEGImages/a.jpg", "Annotations/a.xml"],
    ],
)
def test_other_data_is_not_claimed(tmp_path, paths):
    assert not Maps().recognises(open_files(tmp_path), paths)


def test_only_what_cannot_be_derived_needs_a_folder(root, cache):
    files = open_files(write(root, bands(9, 99), folder="depth"))
    paths = list(files.walk())
    assert Maps(TARGETS[1:]).recognises(files, paths)
    assert not Maps(TARGETS).recognises(files, paths)
    notes = " ".join(Maps(("normals", "edge_texture")).list(root, cache).notes)
    assert "derived from the image: edge_texture" in notes
    assert "derived from depth, assuming a field of view of 60 degrees: normals" in notes
    shutil.rmtree(root / "depth")
    with pytest.raises(InputError, match=r"normals can be neither read nor derived\. Put depth/"):
        Maps(("normals", "edge_texture")).list(root, cache)
    with pytest.raises(InputError, match="normals"):
        Maps(("normal",))


def test_orphans_and_rivals_are_left_out(root, cache):
    write(root, bands(0, 255), bands(0, 255))
    for path in ("images/alone.png", "masks/orphan.png", "masks/1.tif"):
        save(root / path)
    listing = Maps().list(root, cache)
    assert [entry.path for entry in listing.domains["data"].entries] == ["images/0.png"]
    assert {path: why[:8] for path, why in listing.problems} == {
        "images/alone.png": "no file ",
        "masks/orphan.png": "no image",
        "images/1.png": "several ",
    }


@pytest.mark.parametrize(
    ("mask", "palette", "expected"),
    [
        (bands(0, 1), None, ["0", "1"]),
        (bands(0, 255), None, ["0", "1"]),
        (bands(0, 1, dtype=bool), None, ["0", "1"]),
        (bands((0, 0, 0), (255, 255, 255)), None, ["0", "1"]),
        (bands((0, 0, 0, 0), (0, 0, 0, 255)), None, ["0", "1"]),
        (bands(0, 65535, dtype=np.uint16), None, ["0", "1"]),
        (bands(0, 1), [(255, 255, 255), (0, 0, 0)], ["1", "0"]),
        (bands(0, 128, 255), None, ["0", "128", "1"]),
        (bands(0, 1, 255), None, ["0", "1", "-"]),
        (bands(0, 12, 255), None, ["0", "12", "-"]),
        (bands(0, 2, 1), [(0, 0, 0), RED, GREEN], ["0", "2", "1"]),
        (bands((0, 0, 0), RED, GREEN), None, ["0", "#c80000", "#00c800"]),
        (bands(0, 300, 301, dtype=np.uint16), None, ["0", "300", "301"]),
    ],
)
def test_kinds_of_mask(root, read, mask, palette, expected):
    classes, [example] = read(write(root, mask, palette=palette))
    assert across(classes, example) == expected
    assert set(classes) == set(expected) - {"-"}
    assert example.annotations["pixel_classes"].dtype == np.int16
    assert not example.faults


@pytest.mark.parametrize(("suffix", "blur"), [("jpg", 0), ("jpg", 1), ("png", 1.5)])
def test_blurred_edges_are_no_classes(root, read, suffix, blur):
    disc = np.hypot(*(np.indices((SIZE, SIZE)) - 15.2)) < 10
    mask = Image.fromarray(disc).convert("L").filter(ImageFilter.GaussianBlur(blur))
    classes, [example] = read(write(root, np.array(mask.convert("RGB")), suffix=suffix))
    assert classes == ["0", "1"]
    assert (example.annotations["pixel_classes"] == disc).mean() > 0.98
    assert "given the nearest class" in example.faults[0]


def test_one_domain_may_mix_ones_with_255(root, read):
    classes, examples = read(write(root, bands(0, 1), bands(0, 255)))
    assert [across(classes, each) for each in examples] == [["0", "1"]] * 2


def test_255_is_not_guessed_at_where_it_may_be_a_class(root, read):
    write(root, *[bands(0, 255)] * 3, bands(0, 7, 255))
    with pytest.raises(InputError, match="255, which may be a class"):
        read(root)
    (root / "classes.txt").write_text("0 background\n255 vessel\n")
    classes, examples = read(root)
    assert across(classes, examples[3]) == ["background", "-", "vessel"]


def test_palettes_that_were_renumbered_are_read_by_colour(root, read):
    write(root, bands(0, 1), bands(0, 1), palette=[(0, 0, 0), RED])
    save(root / "masks/1.png", bands(0, 1), palette=[(0, 0, 0), GREEN])
    classes, examples = read(root)
    assert [across(classes, each)[1] for each in examples] == ["#c80000", "#00c800"]


@pytest.mark.parametrize(
    ("usual", "value", "side", "expected"),
    [
        ((0, 1, 2), 3, 1, "3"),
        ((0, 1, 2), 9, 3, "9"),
        ((0, 1, 2), 77, 1, "-"),
        ((0, 255), 128, 3, "128"),
        ((0, 255), 1, 3, "0"),
        ((0, 128, 255), 7, 3, "0"),
        ((0, 128, 255), 50, 2, "-"),
    ],
)
def test_rare_classes_are_told_from_strays(root, read, usual, value, side, expected):
    odd = bands(*usual)
    odd[:side, :side] = value
    classes, examples = read(write(root, odd, *[bands(*usual)] * 3))
    assert named(classes, examples[0])[0, 0] == expected
    assert len(classes) == len(usual) + (expected == str(value))
    assert [bool(each.faults) for each in examples] == [expected != str(value), *[False] * 3]


def test_a_class_of_thin_lines_is_a_class(root, read):
    mask = bands(0, 255)
    mask[:, 3] = 128
    assert read(write(root, mask))[0] == ["0", "1", "128"]


@pytest.mark.parametrize(
    ("text", "mask", "expected"),
    [
        ("sky\nroad\nunlabelled\n", bands(1, 0, 2), ["road", "sky", "-"]),
        ("void\r\nbed\r\ntv\r\n\r\n", bands(2, 255, 1), ["tv", "-", "bed"]),
        ("plasma\ncell\nnucleus", bands(0, 128, 255), ["plasma", "cell", "nucleus"]),
        ("plasma\ncell\nnucleus", bands(0, 255), ["plasma", "nucleus"]),
        ("plasma, cell, nucleus", bands(0, 2), ["plasma", "nucleus"]),
        ("vessel", bands(0, 255), ["background", "vessel"]),
        ("255 vessel\n0 eye", bands(0, 1), ["eye", "vessel"]),
        ("id,name\n7.0,road\n3.0,sky", bands(3, 7), ["sky", "road"]),
        ("road 1\nsky 0", bands(0, 1), ["sky", "road"]),
        ("B\ngrade 1\ngrade 2", bands(0, 1, 2), ["B", "grade 1", "grade 2"]),
        ("0 200 0 tree\n#c80000 car", bands(RED, GREEN), ["car", "tree"]),
        ("# label:color\ntree:0,200,0::\ncar:200,0,0::", bands(RED, GREEN), ["car", "tree"]),
    ],
)
def test_classes_txt_names_the_values(root, read, text, mask, expected):
    write(root / "site", mask)
    (root / "classes.txt").write_text(text, encoding="utf-16")
    for source in (root, root / "site"):
        classes, [example] = read(source)
        assert across(classes, example) == expected


def test_named_colours_win_over_a_palettes_order(root, read):
    write(root, bands(0, 1), palette=[RED, GREEN])
    (root / "classes.txt").write_text("#00c800 tree\n#c80000 car")
    classes, [example] = read(root)
    assert across(classes, example) == ["car", "tree"]


def test_names_that_omit_a_value_are_refused(root, read):
    write(root, bands(0, 1, 2))
    (root / "classes.txt").write_text("cat\ndog\n")
    with pytest.raises(InputError, match=r"hold 2, with no name in classes\.txt"):
        read(root)


@pytest.mark.parametrize("text", ["", "0 a\nb", "0 a\n0 b", "cat\nCat", "0 0 300 a"])
def test_unclear_names_are_refused(text):
    with pytest.raises(InputError, match=r"classes\.txt"):
        parse_names(text, "classes.txt")


@pytest.mark.parametrize("as_rgb", [False, True])
def test_voc(root, cache, read, as_rgb):
    palette = np.zeros((256, 3), np.uint8)
    palette[[15, 255]] = (192, 128, 128), (224, 224, 192)
    mask = bands(0, 255, 15)
    for stem in "ab":
        save(root / f"JPEGImages/{stem}.jpg")
        save(
            root / f"SegmentationClass/{stem}.png",
            *([palette[mask]] if as_rgb else [mask, palette]),
        )
    (lists := root / "ImageSets/Segmentation").mkdir(parents=True)
    for name, text in {"train": "a\r\ngone\r\n", "val": "b.jpg", "trainval": "a\nb"}.items():
        (lists / f"{name}.txt").write_text(text)
    classes, examples = read(root)
    assert (len(classes), across(classes, examples[0])) == (21, ["background", "-", "person"])
    listing = Maps().list(root, cache)
    assert [entry.split for entry in listing.domains["data"].entries] == ["train", "val"]
    assert "'gone' names no file" in listing.faults[0].problem


def test_only_changed_masks_are_read_again(root, cache, monkeypatch):
    write(root, bands(0, 1), bands(0, 1))
    Maps().list(root, cache)
    opened, real = [], census.read_stored
    monkeypatch.setattr(census, "read_stored", lambda f, path: opened.append(path) or real(f, path))
    save(root / "masks/1.png", bands(0, 1, 2))
    assert Maps().list(root, cache).domains["data"].classes == {"0", "1", "2"}
    assert opened == ["masks/1.png"]
    next((cache / "mask-values").iterdir()).write_text("[")
    assert Maps().list(root, cache).domains["data"].classes == {"0", "1", "2"}


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize(("suffix", "tagged"), [("png", False), ("png", True), ("tif", True)])
def test_masks_turn_with_their_image(root, read, orientation, suffix, tagged):
    mask = np.zeros((16, SIZE), np.uint8)
    mask[:4, :12] = 255
    save(root / f"images/a.{suffix}", mask, orientation=orientation)
    save(root / f"masks/a.{suffix}", mask, orientation=orientation if tagged else None)
    _, [example] = read(root)
    assert ((example.pixels[..., 0] > 127) == example.annotations["pixel_classes"]).mean() > 0.995
    assert any("EXIF" in fault for fault in example.faults) != tagged


def test_a_mask_drawn_upright_is_not_turned(root, read):
    save(root / "images/a.jpg", np.zeros((16, SIZE), np.uint8), orientation=6)
    save(root / "masks/a.png", bands(0, 255)[:, ::2])
    classes, [example] = read(root)
    assert across(classes, example) == ["0", "1"]


def test_shrunken_masks_line_up_with_the_image(root, read):
    mask = np.zeros((96, 96), np.uint8)
    mask[:, 49:] = 255
    save(root / "images/a.png", mask)
    save(root / "masks/a.png", mask)
    _, [example] = read(root)
    assert np.array_equal(example.pixels[..., 0] > 127, example.annotations["pixel_classes"])


def test_faults_of_size_and_content(root, read):
    usual = bands(0, 1, 2)
    write(root, usual[::2, ::2], usual[::2], bands(0), bands(255), usual, usual)
    (root / "masks/4.png").write_bytes(b"not a picture")
    (root / "masks/5.png").unlink()
    save(root / "masks/5.jpg", usual)
    _, [small, narrow, empty, void, damaged, lossy] = read(root)
    assert small.faults == ("mask: 16 x 16 pixels for an image of 32 x 32, scaled to fit",)
    assert "another shape" in narrow
    assert "all background" in empty.faults[0]
    assert "all unlabelled" in void.faults[0]
    assert damaged.startswith("its mask 4.png: not an image")
    assert "as PNG" in lossy


def test_groups(root, cache):
    for stem in ("01L", "01R", "02L", "a", "b"):
        save(root / f"eyes/images/{stem}.png")
    (root / "groups.csv").write_text("Patient ID;Image\nP1;a\np1;images/b.png\n")
    entries = Maps(("autoencoder",)).list(root, cache).domains["eyes"].entries
    assert [entry.group for entry in entries] == ["eyes/01", "eyes/01", "", "p1", "p1"]
    for text, why in {"a,1\n": "no header", "image,group\na,1\na,2": "two groups"}.items():
        (root / "groups.csv").write_text(text)
        with pytest.raises(InputError, match=why):
            Maps(("autoencoder",)).list(root, cache)


@pytest.mark.parametrize(
    ("suffix", "stored", "expected"),
    [
        ("png", bands(0, 51), 0.2),
        ("png", bands(0, 1500, dtype=np.uint16), 1.5),
        ("tif", bands(np.inf, 2.5, dtype=np.float32), 2.5),
        ("npy", np.asfortranarray(bands(np.nan, 2.5, dtype=">f8")), 2.5),
    ],
)
@pytest.mark.parametrize("size", [12, 48])
def test_depth_has_its_unit_and_unknowns_stay_apart(root, read, suffix, stored, expected, size):
    _, [example] = read(write(root, stored, folder="depth", suffix=suffix), "depth", size=size)
    depth = example.annotations["depth"]
    assert (depth.dtype, depth.shape) == (np.float16, (size, size, 1))
    assert np.isnan(depth[:, : size // 2]).all()
    assert depth[:, size // 2 :] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("target", "suffix", "stored", "why"),
    [
        ("depth", "npy", np.full((SIZE, SIZE), None), "not a map of numbers"),
        ("depth", "png", bands(RED, GREEN), "a colour picture"),
        ("normals", "png", bands(0, 9), "too few channels"),
        ("reshading", "tif", bands(0, 9, dtype=np.float32), "outside 0 to 1"),
    ],
)
def test_files_that_are_no_map_are_problems(root, read, target, suffix, stored, why):
    assert why in read(write(root, stored, folder=target, suffix=suffix), target)[1][0]


@pytest.mark.parametrize(
    ("colour", "orientation", "expected"),
    [
        ((128, 51, 26), 1, (0, -0.6, -0.8)),
        ((128, 204, 230), 1, (0, -0.6, -0.8)),
        ((128, 51, 26), 6, (0.6, 0, -0.8)),
    ],
)
def test_stored_normals_come_into_the_cameras_frame(root, read, colour, orientation, expected):
    save(root / "images/a.jpg", orientation=orientation)
    save(root / "normals/a.png", bands(colour))
    normal = read(root, "normals")[1][0].annotations["normals"][5, 5]
    assert normal == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("place", ["{task}/taskonomy/{house}", "{task}/{house}", "{house}/{task}"])
def test_taskonomy(root, cache, place):
    stored = {
        "rgb": None,
        "depth_zbuffer": bands(65535, 1024, dtype=np.uint16),
        "segment_semantic": bands(0, 1, 3),
        "normal": bands((128, 128, 128), (127, 127, 0)),
        "principal_curvature": bands((127, 254, 0)),
        "edge_texture": bands(8192, dtype=np.uint16),
    }
    for house in ("allensville", "beechwood"):
        for task, values in stored.items():
            name = f"point_3_view_0_domain_{task.replace('segment_', 'segment')}.png"
            save(root / place.format(task=task, house=house) / name, values)
    reader = Maps(TARGETS)
    assert list(reader.list(root, cache).domains) == ["allensville", "beechwood"]
    listing = reader.list(root, cache, own_domain="beechwood")
    [entry], classes = listing.domains["beechwood"].entries, ["background", "chair"]
    example = reader.decode(listing.files, entry, classes, DataOptions(image_size=SIZE))
    maps = example.annotations
    assert entry.group == "beechwood/point_3"
    assert across(classes, example) == ["-", "background", "chair"]
    assert np.isnan([maps["depth"][0, 0, 0], maps["normals"][0, 0, 0]]).all()
    found = [maps[name][0, -1] for name in ("depth", "normals", "curvature", "edge_texture")]
    assert np.concatenate(found) == pytest.approx([2, 0, 0, -1, 0.5, 1, 0.5], abs=0.01)


def test_a_distance_becomes_depth_along_the_axis(root, read):
    pitch = 2 * np.tan(np.radians(30)) / SIZE
    distance = 3 * np.hypot(1, pitch * np.hypot(*(np.indices((SIZE, SIZE)) - 15.5)))
    _, [example] = read(write(root, distance, folder="depth_euclidean", suffix="npy"), "depth")
    assert example.annotations["depth"] == pytest.approx(3, abs=0.01)


OF_A_MASK = ("pixel_classes", "mask_shape", "run_classes", "run_lengths")


@pytest.mark.parametrize(
    ("targets", "channels"),
    [
        (("autoencoder",), {}),
        (("curvature", "keypoints2d"), {"curvature": (2,), "keypoints2d": (1,)}),
        (("segmentation", "normals"), dict.fromkeys(OF_A_MASK, ()) | {"normals": (3,)}),
    ],
)
def test_a_simulated_site_gives_only_its_targets(root, cache, targets, channels):
    write(root, *[bands(0, 1)] * 6)
    write(root, *[bands(40, 90)] * 6, folder="depth")
    site = simulate(DataOptions(path=str(root), image_size=16), 0, Maps(targets)).sites[0]
    batch = site.examples("train", site.classes).annotations(np.array([0]))
    assert {name: each.shape[3:] for name, each in batch.items()} == channels
    assert len(site.classes) == Maps(targets).least_classes


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "classes", "images"),
    [("retina_vessels", 2, 60), ("wbc_segment", 3, 400), ("camvid", 11, 352), ("nyuv2", 13, 327)],
)
def test_real_sets(real_data, cache, name, classes, images):
    domains = Maps().list(real_data / f"{name}.zip", cache).domains.values()
    assert sum(len(domain.entries) for domain in domains) == images
    assert len({frozenset(domain.classes) for domain in domains}) == 1
    assert {len(domain.classes) for domain in domains} == {classes}
