import io

import numpy as np
import pytest
from PIL import Image

from fedwild.data.decoding import decode
from fedwild.data.options import InputSpec

onnxruntime = pytest.importorskip("onnxruntime")


@pytest.mark.parametrize(
    ("size", "keeps_aspect", "dtype"),
    [(8, True, "uint8"), (32, False, "uint8"), (97, True, "uint8"), (16, True, "float32")],
)
def test_the_graph_resizes_exactly_as_training_does(size, keeps_aspect, dtype):
    from fedwild_cli.exporting.resizing import resizing_graph

    spec = InputSpec((size, size), dtype=dtype, keeps_aspect=keeps_aspect)
    session = onnxruntime.InferenceSession(resizing_graph("x", "y", spec).SerializeToString())
    random = np.random.default_rng(size)
    shapes = [
        (1, 1),
        (size, size),
        (28, 28),
        (900, 7),
        (240, 320),
        *random.integers(1, 150, (25, 2)),
    ]
    for height, width in shapes:
        pixels = random.integers(256, size=(height, width, 3), dtype=np.uint8)
        pixels[: height // 2, : width // 2] = 255
        Image.fromarray(pixels).save(file := io.BytesIO(), "BMP")
        file.seek(0)
        expected = decode(file, spec).pixels
        (found,) = session.run(None, {"x": np.stack([pixels, pixels[..., ::-1]]).astype(dtype)})
        np.testing.assert_allclose(found, [expected, expected[..., ::-1]], atol=1e-4, rtol=0)
