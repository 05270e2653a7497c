"""Small data sets for every task, which a narrow model learns in seconds."""

import json

import numpy as np
from PIL import Image, ImageDraw

DOMAINS = {"dusk": (40, 40, 70), "rust": (75, 45, 30), "zoo": (35, 65, 40)}
WIDTH, HEIGHT = 48, 40
THINGS = {"ball": (240, 220, 60), "crate": (70, 150, 250)}
LIMBS = {"nose": (250, 250, 250), "left_wrist": (250, 60, 60), "right_ankle": (60, 250, 60)}


def examples(root, count):
    """Yield each domain's folder with an index, a blank image and a generator."""
    for seed, (domain, colour) in enumerate(DOMAINS.items()):
        rng = np.random.default_rng(seed)
        for index in range(count):
            pixels = np.array(colour) + rng.normal(0, 6, (HEIGHT, WIDTH, 3))
            yield root / domain, index, Image.fromarray(pixels.astype(np.uint8)), rng


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def two_things(rng):
    """Yield a box for each kind of thing, one in each half of the image."""
    for half, name in zip(rng.permutation(2), THINGS, strict=True):
        width, height = rng.integers(15, 21, size=2)
        left, top = half * WIDTH // 2 + rng.integers(24 - width), rng.integers(HEIGHT - height)
        yield name, [int(each) for each in (left, top, left + width, top + height)]


def paint(image, name, box, fill):
    pen, (left, top, right, bottom) = ImageDraw.Draw(image), box
    (pen.ellipse if name == "ball" else pen.rectangle)([left, top, right - 1, bottom - 1], fill)


def write_boxes(root):
    for folder, index, image, rng in examples(root, 40):
        lines = []
        for label, (name, box) in enumerate(two_things(rng)):
            paint(image, name, box, THINGS[name])
            first, second = np.reshape(box, (2, 2)) / (WIDTH, HEIGHT)
            lines.append(" ".join(map(str, [label, *(first + second) / 2, *second - first])))
        save(image, folder / "images" / f"{index}.png")
        (folder / "labels").mkdir(exist_ok=True)
        (folder / "labels" / f"{index}.txt").write_text("\n".join(lines))
        (folder / "classes.txt").write_text("\n".join(THINGS))


def write_scenes(root):
    """Domes and boxes before a sloping wall, lit so that nearer is brighter."""
    rows, columns = np.indices((HEIGHT, WIDTH))
    for folder, index, image, rng in examples(root, 30):
        mask, depth = Image.new("L", image.size), 3000.0 - 25 * rows
        for label, (name, box) in enumerate(two_things(rng), start=1):
            paint(image, name, box, THINGS[name])
            paint(mask, name, box, label)
            away = (columns - (box[0] + box[2]) / 2) ** 2 + (rows - (box[1] + box[3]) / 2) ** 2
            own = 900 + 4 * away if name == "ball" else 1400
            depth = np.where(np.array(mask) == label, own, depth)
        lit = np.array(image) * (1.25 - depth / 3600)[..., None]
        save(Image.fromarray(lit.clip(0, 255).astype(np.uint8)), folder / "images" / f"{index}.png")
        save(mask, folder / "masks" / f"{index}.png")
        save(Image.fromarray(depth.astype(np.uint16)), folder / "depth" / f"{index}.png")
    (root / "classes.txt").write_text("\n".join(["background", *THINGS]))


def write_people(root):
    documents = {}
    for folder, index, image, rng in examples(root, 40):
        places = rng.permutation([[6, 6], [28, 6], [6, 22], [28, 22]]) + rng.integers(
            12, size=(4, 2)
        )
        for (x, y), colour in zip(places.tolist(), LIMBS.values(), strict=False):
            ImageDraw.Draw(image).ellipse([x - 4, y - 4, x + 3, y + 3], colour)
        save(image, folder / "images" / f"{index}.png")
        about = {"id": index, "file_name": f"{index}.png", "width": WIDTH, "height": HEIGHT}
        person = {"id": index, "image_id": index, "category_id": 1, "bbox": [4, 2, 40, 36]}
        person["keypoints"] = [each for x, y in places[:3].tolist() for each in (x, y, 2)]
        category = {"id": 1, "name": "person", "keypoints": list(LIMBS)}
        own = documents.setdefault(
            folder, {"images": [], "annotations": [], "categories": [category]}
        )
        own["images"].append(about)
        own["annotations"].append(person)
    for folder, document in documents.items():
        (folder / "annotations").mkdir()
        (folder / "annotations" / "person_keypoints.json").write_text(json.dumps(document))


def write_identities(root):
    """A person is a few faint bands. Far stronger stripes, which differ by image, hide them."""
    for folder, person, _, rng in examples(root, 30):
        bands = np.repeat(rng.uniform(-25, 25, (4, 1, 3)), 4, axis=0)
        for camera in range(1, 5):
            glare = np.repeat(rng.uniform(-55, 55, (1, 4, 3)), 4, axis=1)
            pixels = (128 + bands + glare - glare.mean(axis=1)).astype(np.uint8)
            save(Image.fromarray(pixels), folder / f"{person:04}" / f"{person:04}_c{camera}.png")


def write_clouds(root):
    for folder, index, _, rng in examples(root, 15):
        for name, sides in {"disc": (1, 1, 0.1), "pole": (0.1, 0.1, 1), "lump": (1, 1, 1)}.items():
            (folder / name).mkdir(parents=True, exist_ok=True)
            np.savetxt(folder / name / f"{index}.xyz", rng.normal(size=(80, 3)) * sides)


def write_tabled(root):
    """Each finding is a patch of its colour, and the value is the size of a grey square."""
    rows = [["path", "domain", "label", "value", "patient", "sex"]]
    for folder, index, image, rng in examples(root, 60):
        present, side = [name for name in LIMBS if rng.random() < 0.4], int(rng.integers(4, 20))
        pen = ImageDraw.Draw(image)
        pen.rectangle([0, HEIGHT - side, 2 * side, HEIGHT], "white")
        for place, name in enumerate(LIMBS):
            if name in present:
                pen.rectangle([16 * place, 0, 16 * place + 14, 14], LIMBS[name])
        save(image, file := folder / "images" / f"{index}.png")
        cells = ["|".join(present) or "No Finding", 1000 + 10 * side, f"{folder.name}{index // 2}"]
        rows.append([file.relative_to(root).as_posix(), folder.name, *cells, "FM"[index // 2 % 2]])
    (root / "manifest.csv").write_text("".join(f"{','.join(map(str, row))}\n" for row in rows))


DENSE = ("segmentation", "depth", "normals", "keypoints2d", "edge_texture", "edge_occlusion")
DENSE += ("reshading", "curvature", "autoencoder", "multitask")
KINDS = {
    "detection": write_boxes,
    "pose": write_people,
    "face": write_identities,
    "reid": write_identities,
    "pointcloud": write_clouds,
    "multilabel": write_tabled,
    "regression": write_tabled,
    **dict.fromkeys(DENSE, write_scenes),
}
SETTINGS = {
    "all": ["data.image_size=32", "train.batch_size=6", "sites.levels=[1,3]"],
    "detection": ["data.image_size=64", "model.backbone=small_cnn", "model.width=0.15"],
    "pose": ["model.backbone=small_cnn", "model.width=0.15", "random_geometry.flip=false"],
    "face": ["data.image_size=16", "train.batch_size=16"],
    "reid": ["data.image_size=16", "train.batch_size=16"],
    "multilabel": ["data.image_size=16", "model.width=0.5"],
    "regression": ["data.image_size=16", "model.width=0.5"],
    "pointcloud": ["data.image_size=8"],
    **{name: ["model.width=0.5", "data.image_size=24"] for name in DENSE},
}
