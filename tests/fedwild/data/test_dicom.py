import io
import sys
import zipfile

import numpy as np
import pytest

from fedwild.data.decoding import decode
from fedwild.data.dicom import read_dicom
from fedwild.data.files import Unreadable
from fedwild.data.options import DataOptions
from fedwild.data.survey import survey
from fedwild.errors import InputError
from fedwild.tasks.classes.reader import LABELLED_IMAGES

pydicom = pytest.importorskip("pydicom")
RAMP = np.arange(64, dtype=np.uint16).reshape(8, 8)
CT = {"Modality": "CT", "RescaleSlope": 1, "RescaleIntercept": -1024}


def item(**elements):
    dataset = pydicom.Dataset()
    dataset.update(elements)
    return dataset


def head(brightest=60):
    """Stored values of 40 HU, with air and whatever else in the first row."""
    hounsfield = np.full((8, 8), 40)
    hounsfield[0, :2] = -1000, brightest
    return (hounsfield + 1024).astype(np.uint16)


def dicom(values, interpretation="MONOCHROME2", **elements):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(values, interpretation, 8 * values.itemsize)
    dataset.update(elements)
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def decoded(content, **options):
    return decode(io.BytesIO(content), DataOptions(image_size=8, **options).input_spec())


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


def test_a_hounsfield_value_has_one_grey_whatever_the_slice_or_its_window():
    scans = [
        dicom(head(), **CT),
        dicom(head(brightest=3000), **CT),
        dicom(head(), **CT, WindowCenter=-600, WindowWidth=1500),
        dicom(head() * 2, **CT | {"RescaleSlope": 0.5}),
    ]
    assert [decoded(scan).pixels[:2, 0, 0].tolist() for scan in scans] == [[0, 128]] * 4
    assert decoded(scans[0], intensity_range=(0, 100)).pixels[1, 0, 0] == 102


def test_runs_of_0_1_0_keep_each_slices_own_range():
    scans = [dicom(head(brightest), **CT) for brightest in (60, 3000)]
    assert [decoded(scan, intensity="per_file").pixels[1, 0, 0] for scan in scans] == [250, 66]


@pytest.mark.parametrize("modality", ["CT", "MR"])
@pytest.mark.parametrize("groups", ["Shared", "PerFrame"])
def test_an_enhanced_file_gives_the_pixels_of_a_classic_one(groups, modality):
    rescale = {"RescaleSlope": 1, "RescaleIntercept": -1024}
    window = {"WindowCenter": 40, "WindowWidth": 400}
    group = item(
        PixelValueTransformationSequence=[item(**rescale)], FrameVOILUTSequence=[item(**window)]
    )
    elements = {f"{groups}FunctionalGroupsSequence": [group], "Modality": modality}
    enhanced = decoded(dicom(np.stack([head(3000)] * 2), **elements)).pixels
    classic = decoded(dicom(head(3000), Modality=modality, **rescale, **window)).pixels
    assert np.array_equal(enhanced, classic)
    assert enhanced[1, 0, 0] == 128


@pytest.mark.parametrize("interpretation", ["MONOCHROME1", "MONOCHROME2"])
def test_padding_is_black_and_stays_out_of_the_scaling(interpretation):
    values = np.full((8, 8), 40, np.int16)
    values[0, :4] = 0, 100, -2000, -1990
    scan = dicom(values, interpretation, PixelPaddingValue=-2000, PixelPaddingRangeLimit=-1900)
    expected = [0, 255, 0, 0, 102] if interpretation == "MONOCHROME2" else [255, 0, 0, 0, 153]
    assert decoded(scan).pixels[0, :5, 0].tolist() == expected


def test_a_series_is_recognised_as_slices(folders):
    root = folders({"a": 0, "b": 1})
    for depth in (1, 2):
        scan = dicom(head(100 * depth), **CT, ImagePositionPatient=[0, 0, depth])
        (root / f"a/{depth}.dcm").write_bytes(scan)
    warnings = survey(root, DataOptions(), LABELLED_IMAGES).warnings
    assert any("2 images of DICOM volumes" in each for each in warnings)


def test_activity_needs_one_scale():
    scan = dicom(RAMP, Modality="PT", Units="BQML", WindowCenter=30, WindowWidth=60)
    with pytest.raises(Unreadable, match=r"BQML.*data\.intensity_range"):
        decoded(scan)


@pytest.mark.parametrize("is_implicit", [True, False])
def test_a_file_needs_no_preamble(is_implicit, folders, load):
    root = folders({"a": 0, "b": 0})
    for name, brightest in (("a/IM1", 60), ("b/2.dcm", 900)):
        whole = dicom(head(brightest), **CT, PatientID=f"P{brightest}")
        bare = pydicom.Dataset(dict(pydicom.dcmread(io.BytesIO(whole)).items()))
        bare.save_as(root / name, implicit_vr=is_implicit, little_endian=True)
        found = decoded((root / name).read_bytes())
        assert np.array_equal(found.pixels, decoded(whole).pixels)
        assert found.patient == b"P%d" % brightest
    assert load(root, val_share=0, calibration_share=0, test_share=0).sites[0].count("train") == 2


@pytest.mark.parametrize(
    ("syntax", "encoder"),
    [
        (
            "JPEGLosslessSV1",
            lambda codecs, v: codecs.jpeg8_encode(v, lossless=True, bitspersample=16),
        ),
        ("JPEGLSLossless", lambda codecs, v: codecs.jpegls_encode(v)),
        ("JPEG2000Lossless", lambda codecs, v: codecs.jpeg2k_encode(v, codecformat="j2k")),
    ],
)
def test_lossless_compression_changes_no_pixel(syntax, encoder):
    import imagecodecs

    plain = dicom(values := RAMP * 50, **CT)
    dataset = pydicom.dcmread(io.BytesIO(plain))
    dataset.file_meta.TransferSyntaxUID = getattr(pydicom.uid, syntax)
    dataset.PixelData = pydicom.encaps.encapsulate([bytes(encoder(imagecodecs, values))])
    dataset["PixelData"].VR = "OB"
    dataset.save_as(file := io.BytesIO())
    assert np.array_equal(decoded(file.getvalue()).pixels, decoded(plain).pixels)


@pytest.mark.real_data
def test_a_real_series_gives_the_hounsfield_values_of_pydicom(real_data):
    with zipfile.ZipFile(real_data / "dicom_ct.zip") as archive:
        slices = [archive.read(name) for name in archive.namelist() if name.endswith(".dcm")]
    assert len(slices) == 28
    for content in slices:
        dataset = pydicom.dcmread(io.BytesIO(content))
        expected = pydicom.pixels.apply_modality_lut(dataset.pixel_array, dataset)
        picture = read_dicom(io.BytesIO(content), DataOptions().input_spec())
        assert (picture.content.units, picture.remarks) == ("HU", ("slice_of_volume",))
        assert np.array_equal(picture.content.values[..., 0], expected)


@pytest.mark.parametrize(
    "odd", [{"RescaleType": "US"}, {"RescaleType": "Hounsfield Unit"}, {"RescaleSlope": None}]
)
def test_ct_keeps_its_scale_however_a_scanner_words_it(odd):
    assert decoded(dicom(head(3000), **CT | odd)).pixels[4, 4, 0] == 128


def test_a_radiographs_relative_exposure_has_no_units():
    scan = dicom(RAMP, Modality="CR", RescaleType="LOG_E REL")
    assert np.array_equal(decoded(scan).pixels, decoded(dicom(RAMP)).pixels)


def test_a_file_may_begin_with_the_word_that_follows_the_preamble():
    assert decoded(dicom(head(), **CT)[128:]).pixels[4, 4, 0] == 128
