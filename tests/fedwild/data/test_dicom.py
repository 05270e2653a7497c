import io
import sys

import numpy as np
import pytest

from fedwild.data.decoding import decode
from fedwild.data.files import Unreadable
from fedwild.data.options import DataOptions
from fedwild.errors import InputError

pydicom = pytest.importorskip("pydicom")
RAMP = np.arange(64, dtype=np.uint16).reshape(8, 8)


def dicom(values, interpretation="MONOCHROME2", **elements):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(values, interpretation, 8 * values.itemsize)
    dataset.update(elements)
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def decoded(content, **options):
    return decode(io.BytesIO(content), DataOptions(image_size=8, **options))


def test_rescale_comes_before_the_first_window():
    scan = dicom(
        RAMP * 10 + 400,
        RescaleSlope=2,
        RescaleIntercept=-1024,
        WindowCenter=[40, 600],
        WindowWidth=[400, 2000],
    )
    hounsfield = (RAMP * 10.0 + 400) * 2 - 1024
    by_the_standard = (((hounsfield - 39.5) / 399 + 0.5) * 255).clip(0, 255)
    assert np.abs(decoded(scan).pixels[..., 0] - by_the_standard).max() <= 0.5


def test_a_declared_range_replaces_the_window():
    scan = dicom(RAMP, WindowCenter=5, WindowWidth=4)
    assert np.array_equal(decoded(scan, intensity_range=(0, 255)).pixels[..., 0], RAMP)


def test_a_lookup_table_serves_as_the_window():
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [64, 0, 8])
    table.add_new("LUTData", "US", list(range(0, 128, 2)))
    assert np.array_equal(decoded(dicom(RAMP, VOILUTSequence=[table])).pixels[..., 0], RAMP * 2)


def test_monochrome1_is_inverted():
    inverted = decoded(dicom(RAMP, "MONOCHROME1")).pixels
    assert np.array_equal(inverted, 255 - decoded(dicom(RAMP)).pixels)
    assert inverted[0, 0, 0] == 255


def test_colour_and_frames(picture):
    clip = decoded(dicom(np.stack([picture("x"), picture("y")]), "RGB"))
    assert np.array_equal(clip.pixels, picture("x"))
    assert clip.several_frames


def test_a_cut_file_is_named_as_damaged():
    with pytest.raises(Unreadable, match="DICOM"):
        decoded(dicom(RAMP)[:-40])


def test_files_without_a_suffix_are_found(folders, load):
    root = folders({"a": 0, "b": 0})
    (root / "a/IM0001").write_bytes(dicom(RAMP))
    (root / "b/1.2.840.7").write_bytes(dicom(RAMP.T.copy()))
    (root / "b/README").write_text("Scans")
    assert load(root, val_share=0, calibration_share=0, test_share=0).sites[0].count("train") == 2


def test_the_missing_extra_is_named(monkeypatch):
    content = dicom(RAMP)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(InputError, match="'dicom' extra"):
        decoded(content)
