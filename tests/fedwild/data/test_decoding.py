import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from fedwild.data.decoding import decode
from fedwild.data.files import Unreadable
from fedwild.data.options import DataOptions

RAMP = np.arange(64).reshape(8, 8)


def encoded(image, kind, **how):
    file = io.BytesIO()
    image.save(file, kind, **how)
    return file.getvalue()


def decoded(content, **options):
    return decode(io.BytesIO(content), DataOptions(image_size=8, **options))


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
@given(kind=st.sampled_from(["PNG", "JPEG", "GIF", "BMP", "WEBP"]), data=st.data())
def test_a_damaged_file_gives_pixels_or_a_reason(kind, data, picture):
    content = bytearray(encoded(Image.fromarray(picture("x")), kind))
    position = data.draw(st.integers(0, len(content) - 1))
    content[position : position + data.draw(st.sampled_from([1, 10_000]))] = b"\x07"
    try:
        outcome = decoded(bytes(content)).pixels.shape == (8, 8, 3)
    except Unreadable as error:
        outcome = bool(str(error))
    assert outcome
