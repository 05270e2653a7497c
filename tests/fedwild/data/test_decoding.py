import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from fedwild.data.decoding import decode
from fedwild.data.files import Unreadable
from fedwild.data.options import DataOptions
from fedwild.errors import InputError
from fedwild.tasks.classes.reader import LabelledImages

RAMP = np.arange(64).reshape(8, 8)
ON_A_MAP = [(33550, "d", 3, (10.0, 10.0, 0.0))]


def encoded(image, kind, **how):
    file = io.BytesIO()
    image.save(file, kind, **how)
    return file.getvalue()


def decoded(content, reader=None, **options):
    return decode(io.BytesIO(content), DataOptions(image_size=8, **options).input_spec(reader))


def tiff(values, **how):
    file = io.BytesIO()
    tifffile.imwrite(file, values, **how)
    return file.getvalue()


def no_data(text):
    return [(42113, "s", 0, text)]


def png(width, height, depth, colour_type, rows):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    body = zlib.compress(b"".join(b"\0" + row for row in rows))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", body) + chunk(b"IEND", b"")
    )


def deep_colour_tiff(values, order, compression):
    strip = values.astype(f"{order}u2").tobytes()
    strip = zlib.compress(strip) if compression == 8 else strip
    tags = {256: 8, 257: 8, 258: 16, 259: compression, 262: 2, 273: 8, 277: 3, 279: len(strip)}
    directory = b"".join(struct.pack(f"{order}HHIHH", t, 3, 1, v, 0) for t, v in tags.items())
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(strip))
    return start + strip + struct.pack(f"{order}H", len(tags)) + directory + bytes(4)


@pytest.mark.parametrize("kind", ["PNG", "BMP", "TIFF", "PPM", "TGA", "JPEG2000", "WEBP", "QOI"])
def test_lossless_formats_give_the_same_pixels_and_digest(kind, picture):
    image = Image.fromarray(picture("x"))
    result = decoded(encoded(image, kind, lossless=True))
    assert np.array_equal(result.pixels, picture("x"))
    assert result.digest == decoded(encoded(image, "PNG")).digest


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("CMYK", "JPEG"),
        ("CMYK", "TIFF"),
        ("YCbCr", "JPEG"),
        ("LAB", "TIFF"),
        ("P", "GIF"),
        ("RGBA", "PNG"),
        ("RGB", "AVIF"),
    ],
)
def test_every_colour_mode_becomes_rgb(mode, kind):
    red = Image.new("RGB", (30, 17), (204, 51, 0)).convert(mode)
    pixels = decoded(encoded(red, kind)).pixels
    assert pixels.shape == (8, 8, 3)
    assert np.abs(pixels - np.array([204, 51, 0])).max() <= 8


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P"])
def test_grey_modes_become_three_equal_channels(mode):
    module_name = np.where(RAMP < 32, 0, 255).astype(np.uint8)
    pixels = decoded(encoded(Image.fromarray(module_name).convert(mode), "PNG")).pixels
    assert np.array_equal(pixels, np.dstack([module_name] * 3))


def test_strokes_on_a_clear_background_stay_visible():
    strokes = np.zeros((8, 8, 4), np.uint8)
    strokes[3, :, 3] = 255
    pixels = decoded(encoded(Image.fromarray(strokes), "PNG")).pixels
    assert np.array_equal(pixels[..., 0], 255 - strokes[..., 3])


@pytest.mark.parametrize(
    ("dtype", "kind"),
    [("<u2", "PNG"), ("<u2", "PPM"), (">u2", "TIFF"), ("<i4", "TIFF"), ("<f4", "TIFF")],
)
def test_deep_grey_is_scaled_and_not_clipped_to_white(dtype, kind):
    values = 1000 + RAMP * 49
    content = encoded(Image.fromarray(values.astype(dtype)), kind)
    assert np.array_equal(decoded(content).pixels[..., 0], np.rint(RAMP * 255 / 63))
    declared = decoded(content, intensity_range=(0, 4095)).pixels
    assert np.array_equal(declared[..., 0], np.rint(values * 255 / 4095))


@pytest.mark.parametrize(
    "write",
    [
        lambda values: png(8, 8, 16, 2, [row.astype(">u2").tobytes() for row in values]),
        lambda values: deep_colour_tiff(values, "<", 1),
        lambda values: deep_colour_tiff(values, ">", 1),
        lambda values: deep_colour_tiff(values, "<", 8),
        lambda values: deep_colour_tiff(values, ">", 8),
    ],
)
def test_twelve_bit_colour_keeps_its_low_bits(write, picture):
    content = write(picture("x").astype(np.uint16) * 16)
    assert np.array_equal(decoded(content, intensity_range=(0, 4080)).pixels, picture("x"))


def test_deep_tiff_with_white_as_zero_is_inverted():
    content = encoded(Image.fromarray(RAMP.astype(np.uint16)), "TIFF", tiffinfo={262: 0})
    assert decoded(content).pixels[[0, 7], [0, 7], 0].tolist() == [255, 0]


def test_missing_values_do_not_spoil_the_range():
    values = RAMP.astype(np.float32)
    values[4, :2] = np.nan, np.inf
    pixels = decoded(encoded(Image.fromarray(values), "TIFF")).pixels[..., 0]
    assert pixels[[0, 7, 4, 4], [0, 7, 0, 1]].tolist() == [0, 255, 0, 255]


def test_a_constant_image_is_flagged(picture):
    assert decoded(encoded(Image.new("I;16", (9, 9), 3000), "PNG")).constant
    assert not decoded(encoded(Image.fromarray(picture("x")), "PNG")).constant


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_are_turned_as_their_metadata_says(kind, orientation):
    stored = Image.fromarray(np.kron([[0, 80], [160, 240]], np.ones((8, 16))).astype(np.uint8))
    exif = stored.getexif()
    exif[274] = orientation
    upright = ImageOps.exif_transpose(stored).resize((8, 8), Image.Resampling.BILINEAR)
    pixels = decoded(encoded(stored, kind, exif=exif, quality=98)).pixels
    assert np.abs(pixels[..., 0] - np.array(upright, int)).max() <= 4


def test_broken_metadata_does_not_cost_the_image(picture):
    content = encoded(Image.fromarray(picture("x")), "PNG", exif=b"Exif\0\0nonsense")
    assert np.array_equal(decoded(content).pixels, picture("x"))


def test_a_stack_gives_its_first_frame_and_says_so(picture):
    first, second = (Image.fromarray(picture(name)) for name in "xy")
    result = decoded(encoded(first, "TIFF", save_all=True, append_images=[second]))
    assert result.several_frames
    assert np.array_equal(result.pixels, picture("x"))


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    with pytest.raises(Unreadable, match="limit of 150,000,000"):
        decoded(png(side, side, 8, 0, []))


def test_postscript_is_never_run():
    with pytest.raises(Unreadable, match="not an image"):
        decoded(encoded(Image.new("RGB", (8, 8)), "EPS"))


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(kind=st.sampled_from(["PNG", "JPEG", "GIF", "BMP", "WEBP", "TIFF"]), data=st.data())
def test_a_damaged_file_gives_pixels_or_a_reason(kind, data, picture):
    content = bytearray(encoded(Image.fromarray(picture("x")), kind))
    position = data.draw(st.integers(0, len(content) - 1))
    content[position : position + data.draw(st.sampled_from([1, 10_000]))] = b"\x07"
    try:
        outcome = decoded(bytes(content)).pixels.shape == (8, 8, 3)
    except Unreadable as error:
        outcome = bool(str(error))
    assert outcome


@pytest.mark.parametrize(
    ("dtype", "mark", "text"),
    [
        ("f4", -9999, "-9999"),
        ("f4", np.finfo("f4").min, "-3.40282e+38"),
        ("f8", np.nan, "nan"),
        ("i2", -32768, "-32768"),
        ("u2", 65535, "65535"),
    ],
)
def test_no_data_is_black_and_stays_out_of_the_scaling(dtype, mark, text):
    heights = np.full((8, 8), 40, dtype)
    heights[0, :3] = 0, 100, mark
    result = decoded(tiff(heights, extratags=no_data(text)))
    assert result.pixels[0, :4, 0].tolist() == [0, 255, 0, 102]
    assert result.remarks == ("own_range",)


def test_a_colour_is_no_data_only_as_a_whole():
    colours = np.full((8, 8, 3), 255, np.uint8)
    colours[0, 0] = 255, 9, 9
    pixels = decoded(tiff(colours, extratags=no_data("255"))).pixels
    assert pixels[0, :2].tolist() == [[255, 9, 9], [0, 0, 0]]


@pytest.mark.parametrize("marked", ["unassalpha", "assocalpha", "unspecified"])
def test_infrared_is_not_transparency(marked):
    content = tiff(
        np.full((8, 8, 4), (60, 120, 40, 30), np.uint8), extrasamples=[marked], extratags=ON_A_MAP
    )
    assert decoded(content).pixels[0, 0].tolist() == [60, 120, 40]
    assert decoded(content).remarks == ("band_left_out",)
    assert decoded(content, bands=(4, 1, 2, 3)).pixels[0, 0].tolist() == [30, 60, 120, 40]


def test_real_transparency_in_a_tiff_is_laid_over_white():
    values = np.full((8, 8, 4), (60, 120, 40, 255), np.uint8)
    values[0, :2, 3] = 0, 30
    for tags in ([], ON_A_MAP):
        pixels = decoded(tiff(values, extrasamples=["unassalpha"], extratags=tags)).pixels
        assert pixels[0, :3].tolist() == [[255, 255, 255], [232, 239, 230], [60, 120, 40]]


@pytest.mark.parametrize("dtype", ["u2", "i2", "i4", "f4", "f8"])
@pytest.mark.parametrize(
    "how",
    [
        {"planarconfig": "separate"},
        {"planarconfig": "separate", "compression": "lzw", "tile": (16, 16)},
        {"byteorder": ">", "compression": "zlib"},
        {"byteorder": ">", "compression": "zstd", "predictor": True, "bigtiff": True},
    ],
)
def test_how_a_tiff_is_stored_does_not_change_its_pixels(dtype, how, picture):
    values = picture("x").astype(dtype) * 16
    stored = np.moveaxis(values, 2, 0) if "planarconfig" in how else values
    content = tiff(stored, photometric="rgb", **how)
    assert np.array_equal(decoded(content, intensity_range=(0, 4080)).pixels, picture("x"))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_deep_images_are_turned_too(kind, orientation):
    shallow, deep = (Image.fromarray(RAMP[:4].astype(dtype)) for dtype in ("u1", "u2"))
    (exif := Image.Exif())[274] = orientation
    expected = decoded(encoded(shallow, "PNG", exif=exif))
    found = decoded(encoded(deep, kind, exif=exif), intensity_range=(0, 255))
    assert np.array_equal(found.pixels, expected.pixels)
    assert found.digest == expected.digest


@pytest.mark.parametrize(
    "write",
    [
        lambda bands: tiff(np.dstack(bands), photometric="minisblack", planarconfig="contig"),
        lambda bands: tiff(bands, imagej=True, metadata={"axes": "CYX"}),
    ],
)
def test_a_setting_chooses_among_many_bands(write):
    content = write(np.uint16([RAMP + 10 * band for band in range(1, 14)]))
    with pytest.raises(Unreadable, match=r"13 bands.*data\.bands"):
        decoded(content)
    with pytest.raises(Unreadable, match="band 14, and it has 13"):
        decoded(content, bands=(14,))
    for bands, corner in [
        ((4, 3, 2), [40, 30, 20]),
        ((8,), [80, 80, 80]),
        ((1, 2), [10, 20, 0]),
        (range(1, 14), list(range(10, 140, 10))),
    ]:
        pixels = decoded(content, bands=tuple(bands), intensity_range=(0, 255)).pixels
        assert pixels[0, 0].tolist() == corner


def test_shares_and_packed_bits_have_one_scale():
    shares = tiff(np.full((8, 8, 3), (0.2, 0.4, 0.6), np.float32), photometric="rgb")
    assert decoded(shares).pixels[0, 0].tolist() == [51, 102, 153]
    assert decoded(shares, bands=(4, 3, 2)).pixels[0, 0].tolist() == [51, 102, 153]
    packed = tiff(np.full((8, 8), 819, np.uint16), bitspersample=12)
    assert decoded(packed).pixels[0, 0, 0] == 51


def test_values_with_units_are_never_scaled_by_their_own_range():
    units = '<GDALMetadata><Item name="UNITTYPE" sample="0" role="unittype">K</Item></GDALMetadata>'
    content = tiff(RAMP.astype("f4") + 270, extratags=[(42112, "s", 0, units)])
    with pytest.raises(Unreadable, match=r"'K'.*data\.intensity_range"):
        decoded(content)
    assert decoded(content, intensity_range=(250, 350)).pixels[0, 0, 0] == 51


def test_floats_keep_more_than_256_levels():
    content = encoded(Image.fromarray((30_000 + RAMP).astype(np.uint16)), "PNG")
    exact, rounded = (
        decoded(content, intensity_range=(0, 65535), dtype=dtype) for dtype in ("float32", "uint8")
    )
    assert np.array_equal(np.rint(exact.pixels[..., 0] * 257), 30_000 + RAMP)
    assert exact.digest == rounded.digest


def test_a_whole_image_keeps_its_aspect():
    content = encoded(Image.new("L", (40, 20), 200), "PNG")
    kept = decoded(content, LabelledImages())
    assert kept.pixels[:, 0, 0].tolist() == [0, 0, 200, 200, 200, 200, 0, 0]
    assert (kept.width, kept.height, kept.constant) == (40, 20, True)
    assert (decoded(content, LabelledImages(), aspect="stretch").pixels == 200).all()


def test_a_phones_photo_is_read_upright_or_its_extra_is_named(monkeypatch):
    heif = pytest.importorskip("pillow_heif")
    stored = Image.fromarray(np.kron([[0, 80], [160, 240]], np.ones((32, 64))).astype(np.uint8))
    (exif := Image.Exif())[274] = 6
    heif.from_pillow(stored.convert("RGB")).save(file := io.BytesIO(), exif=exif.tobytes())
    result = decoded(file.getvalue())
    assert (result.width, result.height) == (64, 128)
    assert result.pixels[::7, ::7, 0].ravel().tolist() == pytest.approx([160, 0, 240, 80], abs=6)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(Unreadable, match="'heic' extra"):
        decoded(file.getvalue())


def test_odd_files_are_named_and_do_not_stop_the_rest(folders, load):
    root = folders({"a": 20, "b": 20})
    (root / "a/line.png").write_bytes(png(100_000_000, 1, 1, 0, []))
    (root / "b/head.nii.gz").write_bytes(b"\x1f\x8b")
    warnings = " ".join(load(root).warnings)
    assert "a/line.png (100000000 x 1 pixels" in warnings
    assert "b/head.nii.gz (a volume" in warnings


def test_volumes_alone_are_refused_as_such(folders, load):
    root = folders({"a": 0, "b": 0})
    for name in ("a/head.nii.gz", "b/chest.nrrd"):
        (root / name).write_bytes(b"\x1f\x8b")
    with pytest.raises(InputError, match="a volume"):
        load(root)


@pytest.mark.skipif(sys.platform != "linux", reason="Reads the peak from /proc.")
def test_a_large_deep_image_is_never_held_in_floats(tmp_path):
    side = 4000
    (tmp_path / "x.png").write_bytes(png(side, side, 16, 0, [b"\0\1\2\3" * (side // 2)] * side))
    program = (
        "from fedwild.data.decoding import decode, InputSpec\n"
        "def peak(): return int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])\n"
        f"before = peak(); decode(open({str(tmp_path / 'x.png')!r}, 'rb'), InputSpec((8, 8)))\n"
        "print(peak() - before)"
    )
    kilobytes = int(subprocess.check_output([sys.executable, "-c", program]))
    assert kilobytes * 1024 < 8 * side**2


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_measured_fourth_band_is_no_alpha_off_a_map_either(dtype, picture):
    values = np.dstack([picture("x"), RAMP + 20]).astype(dtype)
    found = decoded(tiff(values, extrasamples=["unassalpha"]), intensity_range=(0, 255))
    assert np.array_equal(found.pixels, picture("x"))
    assert found.remarks == ("band_left_out",)


@pytest.mark.parametrize("axis", [0, 2])
def test_bands_that_were_saved_as_pages_are_bands(axis, picture):
    values = np.dstack([RAMP, RAMP, picture("x")]).astype("u2")
    content = tiff(np.moveaxis(values, 2, axis), photometric="minisblack")
    found = decoded(content, bands=(3, 4, 5), intensity_range=(0, 255))
    assert np.array_equal(found.pixels, picture("x"))
    if axis:
        with pytest.raises(Unreadable, match="5 bands"):
            decoded(content)


@pytest.mark.parametrize(
    ("value", "text"), [(np.nan, "1.#QNAN"), (np.finfo("f4").min, "-1.7976931348623157e+308")]
)
def test_no_data_as_other_programs_spell_it(value, text):
    heights = np.full((8, 8), 40, "f4")
    heights[0, :3] = value, 0, 100
    pixels = decoded(tiff(heights, extratags=no_data(text))).pixels
    assert pixels[0, :4, 0].tolist() == [0, 0, 255, 102]
