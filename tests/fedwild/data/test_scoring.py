import numpy as np
import pytest
from PIL import Image

from fedwild.data.options import DataOptions
from fedwild.data.scoring import read_images, scoring_sets
from fedwild.errors import InputError
from fedwild.tasks.classes.reader import LABELLED_IMAGES


def test_each_domain_is_scored_on_its_test_split_or_else_on_all(folders):
    sets = scoring_sets(
        folders({"x/train/a": 5, "x/test/a": 2, "y/a": 3}), DataOptions(), LABELLED_IMAGES
    )
    assert [(s.name, s.held_out, s.count("test")) for s in sets] == [("x", True, 2), ("y", True, 3)]


def test_files_folders_and_zips_come_in_order(folders, zipped):
    root = folders({".": 1, "deep/er": 2, ".hidden": 1})
    (root / "broken.jpg").write_text("no")
    archive = zipped(root / "deep")
    found = dict(
        read_images([root / "0.png", archive, root / "broken.jpg"], DataOptions(), LABELLED_IMAGES)
    )
    names = ["0.png", "deep.zip/er/0.png", "deep.zip/er/1.png", "broken.jpg"]
    assert list(found) == [str(root / name) for name in names]
    assert found[str(root / "broken.jpg")].startswith("not an image")
    assert len(list(read_images([root], DataOptions(), LABELLED_IMAGES))) == 4


def test_prediction_sees_the_pixels_that_training_saw(folders, load, contents):
    root = folders({"a": 0, "b": 0})
    exif = Image.Exif()
    exif[274] = 6
    Image.effect_noise((40, 30), 50).convert("CMYK").save(root / "a/turned.jpg", exif=exif)
    Image.fromarray(np.arange(1000, 4000, dtype=np.uint16).reshape(50, 60)).save(root / "b/x.png")
    served = read_images(
        [root], DataOptions(image_size=8, intensity_range=(0, 4095)), LABELLED_IMAGES
    )
    splits = contents(load(root, intensity_range=(0, 4095)).sites[0])
    trained = [each for split in splits.values() for each in split]
    assert sorted(trained) == [(label, bytes(pixels)) for label, (_, pixels) in enumerate(served)]


def test_wrong_paths_are_refused_before_any_image(folders):
    root = folders({"a": 1, "empty": 0})
    with pytest.raises(InputError, match="no file or folder"):
        read_images([root, root / "missing"], DataOptions(), LABELLED_IMAGES)
    with pytest.raises(InputError, match="no image"):
        read_images([root / "empty"], DataOptions(), LABELLED_IMAGES)
