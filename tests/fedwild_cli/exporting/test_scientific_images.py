import io
import json

import numpy as np
import pytest
import tifffile
import torch

import fedwild
from fedwild.data.decoding import decode, from_levels
from fedwild.data.intensity import HOUNSFIELD_LEVELS, HOUNSFIELD_UNITS
from fedwild.data.options import DataOptions
from fedwild.tasks.classes.reader import LABELLED_IMAGES
from tests.fedwild.data.test_decoding import ON_A_MAP, no_data, png, tiff
from tests.fedwild.data.test_dicom import CT, dicom

onnxruntime = pytest.importorskip("onnxruntime")
VALUES = np.random.default_rng(0).integers(1, 3000, (9, 14, 5))
RADIOGRAPH = {"Modality": "DX", "WindowCenter": 1000, "WindowWidth": 1500}
BANDS = {"photometric": "minisblack", "planarconfig": "contig"}


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (dicom(VALUES[..., 0].astype("u2"), **CT, PixelPaddingValue=int(VALUES[0, 0, 0])), {}),
        (dicom(VALUES[..., 0].astype("u2"), **CT), {"intensity_range": (-160, 240)}),
        (tiff(VALUES[..., 0].astype("f4"), extratags=no_data(str(VALUES.max()))), {}),
        (tiff(VALUES[..., :3] / 4000, photometric="rgb"), {"dtype": "float32"}),
        (tiff(np.moveaxis(VALUES, 2, 0).astype("u2"), planarconfig="separate"), {"bands": (5, 1)}),
        (tiff(VALUES[..., :4].astype("u1"), extratags=ON_A_MAP), {"bands": (4, 1, 2)}),
        (dicom(VALUES[..., 0].astype("u2"), "MONOCHROME1", **RADIOGRAPH), {}),
        (png(14, 9, 16, 2, [row.astype(">u2").tobytes() for row in VALUES[..., :3]]), {}),
    ],
    ids=range(8),
)
def test_the_example_reads_a_file_as_training_does(content, settings, tmp_path):
    from fedwild_cli.exporting.example import read

    spec = DataOptions(image_size=8, **settings).input_spec(LABELLED_IMAGES)
    about = vars(spec) | {"hounsfield": {"units": HOUNSFIELD_UNITS, "levels": HOUNSFIELD_LEVELS}}
    (tmp_path / "scan").write_bytes(content)
    found = from_levels(read(str(tmp_path / "scan"), about), spec)
    assert found == pytest.approx(decode(io.BytesIO(content), spec).pixels, abs=1e-3)


def test_a_band_beyond_the_colours_decides_in_training_prediction_and_export(train, tmp_path):
    pytest.importorskip("onnxscript")
    from fedwild_cli.commands.export import export
    from fedwild_cli.exporting.example import predict, read

    random, data = np.random.default_rng(0), tmp_path / "data"

    def scene(label):
        values = random.integers(4000, 6000, (9, 14, 5), dtype=np.uint16)
        values[..., 4] = random.integers(2000, size=(9, 14)) + 8000 * (label == "wet")
        return values

    for label in ("dry", "wet"):
        (data / label).mkdir(parents=True)
        for index in range(60):
            tifffile.imwrite(data / label / f"{index}.tif", scene(label), **BANDS)
    settings = ["bands=[1,2,3,4,5]", "intensity_range=[0,10000]", "dtype=float32", "holdout=null"]
    overrides = [f"data.{each}" for each in (f"path={data}", *settings)]
    run = train(
        *overrides,
        "rounds=4",
        "train.epochs=3",
        "sites.levels=[1,3]",
        "random_conv.probability=0.1",
    )
    export(run.folder.path, tmp_path / "out", [])
    session = onnxruntime.InferenceSession(tmp_path / "out/model.onnx")
    about = json.loads((tmp_path / "out/model.json").read_text())
    model, path = fedwild.load(run.folder.path), tmp_path / "new.tif"
    for label in ("dry", "wet"):
        tifffile.imwrite(path, values := scene(label), **BANDS)
        of_file, of_array = model.predict([path, values])
        exported = predict(session, about["classes"], read(str(path), about["input"]))
        assert of_file["label"] == label
        for other in (of_array, exported):
            assert other["probabilities"] == pytest.approx(of_file["probabilities"], abs=1e-4)


def test_an_rgb_encoder_sees_every_band():
    from models.encoders import Encoder

    encoder, images = Encoder("test_resnet", {}, 32).eval(), torch.rand(2, 5, 32, 32)
    expected = (encoder(images[:, :3]) + encoder(images[:, 2:])) / 2
    assert torch.allclose(encoder(images), expected)
