import struct

import numpy as np
import pytest

from fedwild.data.files import Folder
from fedwild.data.options import DataOptions
from fedwild.data.sites import simulate
from fedwild.errors import InputError
from fedwild.tasks.clouds.reader import Clouds

POINTS = [(0, 0, 0), (2.5, 0, 0), (2.5, 1, 0), (0, 1, 0), (0, 0, -3)]
FACES = [(0, 1, 2, 3), (0, 1, 4)]


def rows(points=POINTS, between=" ", after=""):
    return "".join(between.join(map(str, point)) + after + "\n" for point in points)


def ply(kind, faces=(), count=5):
    header = (
        f"ply\nformat {kind} 1.0\ncomment made up\nelement vertex {count}\nproperty uchar red\n"
        "property float x\nproperty float y\nproperty double z\n"
        f"element face {len(faces)}\nproperty list uchar int vertex_indices\nend_header\n"
    )
    if kind == "ascii":
        return header + rows([(7, *p) for p in POINTS]) + rows([(len(f), *f) for f in faces])
    order = "<" if "little" in kind else ">"
    body = [struct.pack(f"{order}Bffd", 7, *point) for point in POINTS]
    body += [struct.pack(f"{order}B{len(face)}i", len(face), *face) for face in faces]
    return header.encode() + b"".join(body)


def off(start="OFF\n", points=POINTS, faces=FACES):
    counts = f"{len(points)} {len(faces)} 0\n"
    return start + counts + rows(points) + rows([(len(face), *face) for face in faces])


@pytest.fixture
def read(tmp_path):
    def read(suffix, content, size=8):
        data = content.encode() if isinstance(content, str) else content
        (tmp_path / f"shape.{suffix}").write_bytes(data)
        options = DataOptions(image_size=size)
        decoded = Clouds().decode_input(Folder(tmp_path), f"shape.{suffix}", options)
        return decoded if isinstance(decoded, str) else decoded.pixels

    return read


def test_a_cloud_is_centred_scaled_and_repeated(read):
    pixels = read("xyz", "10 5 7\n14 5 7\n")
    assert pixels.shape == (64, 3)
    points, counts = np.unique(pixels, axis=0, return_counts=True)
    assert (points.tolist(), counts.tolist()) == ([[0, 128, 128], [255, 128, 128]], [32, 32])


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        ("xyz", rows(POINTS[::-1])),
        ("xyz", "# scan\n5\n" + rows(between=", ", after=", 255, 0, 0")),
        ("xyz", rows(between=";").replace(".", ",")),
        ("xyz", rows().replace(".", ",").encode("utf-16")),
        ("xyz", ",Z,y,x\n" + rows([(9, *point[::-1]) for point in POINTS], ",")),
        ("off", off(faces=())),
        *(("ply", ply(kind)) for kind in ("ascii", "binary_little_endian", "binary_big_endian")),
    ],
    ids=range(9),
)
def test_every_spelling_of_a_cloud_gives_the_same_points(read, suffix, content):
    assert np.array_equal(read(suffix, content), read("xyz", rows()))


def test_every_spelling_of_a_mesh_gives_the_same_points(read):
    reordered = off(points=POINTS[::-1], faces=[[4 - n for n in face] for face in FACES[::-1]])
    others = [read("off", off("OFF")), read("off", reordered)]
    triangles = [(0, 1, 2), (0, 2, 3), (0, 1, 4)]
    others += [read("ply", ply("ascii", FACES)), read("ply", ply("binary_big_endian", triangles))]
    assert all(np.array_equal(other, read("off", off())) for other in others)


def test_text_keeps_its_digits_whatever_type_and_comments_it_has(read):
    text = ply("ascii").replace("2.5", "2.123456789").replace("made up", "by Müller")
    cloud = read("xyz", rows().replace("2.5", "2.123456789"))
    assert np.array_equal(read("ply", text.replace("\n", "\r\n").encode("latin-1")), cloud)


def test_a_mesh_is_sampled_by_area(read):
    corners = [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1), (3, 0, 1), (0, 1, 1)]
    heights = read("off", off(points=corners, faces=[(0, 1, 2), (3, 4, 5)]), 64)[..., 2]
    assert len(np.unique(heights)) == 2
    assert (heights == heights.max()).mean() == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize(
    ("suffix", "content", "problem"),
    [
        ("xyz", "", "empty"),
        ("xyz", "x y z\n", "no line of three numbers"),
        ("xyz", rows() + "1 2", "line 6"),
        ("xyz", rows() + "1 nan 2", "NaN"),
        ("xyz", "1 2 3\n1 2 3", "one place"),
        ("off", "OFF\n1000000000 0 0\n1 2 3", "declares 1,000,000,000"),
        ("off", off(faces=[(0, 1, 5)]), "outside the range"),
        ("off", off(faces=[(0, 1, 1)]), "no area"),
        ("off", rows(), "not an OFF file"),
        ("ply", ply("ascii", count=10**9), "declares 1,000,000,000 vertices"),
        ("ply", ply("binary_big_endian", count=10**9), "unexpected length"),
        ("ply", ply("binary_big_endian", FACES[1:])[:-1], "unexpected length"),
        ("ply", ply("ascii", FACES).rpartition("\n3")[0], "cut short"),
        ("ply", ply("ascii", [(0, 1, 5)]), "names a vertex"),
        ("off", off().rpartition("\n3")[0], "cut short"),
        ("ply", ply("ascii").replace("double z", "double w"), "x, y and z"),
    ],
    ids=range(16),
)
def test_a_bad_file_is_a_problem_in_words(read, suffix, content, problem):
    assert problem in read(suffix, content)


@pytest.mark.parametrize(
    ("pattern", "splits"),
    [
        ("set/{label}/{split}/a.off", {"train", "test"}),
        ("set/{split}/{label}/a.off", {"train", "test"}),
        ("set/{label}/{split}.off", {None}),
    ],
)
def test_splits_may_lie_above_or_below_classes(tmp_path, pattern, splits):
    labels = {
        pattern.format(label=c, split=s): c for c in ("car", "train") for s in ("train", "test")
    }
    for path in labels:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(off())
    [domain] = Clouds().list(tmp_path, tmp_path).domains.values()
    assert {entry.path: entry.label for entry in domain.entries} == labels
    assert {entry.split for entry in domain.entries} == splits


def test_images_are_refused(folders):
    root = folders({"a": 1, "b": 1})
    with pytest.raises(InputError, match="no point cloud"):
        Clouds().list(root, root)


@pytest.mark.real_data
def test_modelnet_loads_without_a_warning(real_data):
    options = DataOptions(path=str(real_data / "modelnet10_points.zip"), sites_per_domain=1)
    simulation = simulate(options, 0, Clouds())
    [site] = simulation.sites
    assert (len(site.classes), simulation.warnings) == (10, [])
    assert sum(map(site.count, ("train", "calibration", "val", "test"))) == 895
