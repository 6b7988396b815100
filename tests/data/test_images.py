import io
import struct
from contextlib import suppress

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, PngImagePlugin

from fsl.data import images
from fsl.data.decoding import UnreadableImageError, decode
from fsl.data.images import Preprocessing, to_pixels
from tests.helpers import photograph

RAMP = np.tile(np.linspace(0, 1, 48, dtype=np.float32), (8, 1))


def for_shard(content, shorter_side=256):
    return images.for_shard(content, decode(content, shorter_side), shorter_side, {})[0]


def shown(content):
    """By a plain reader of the shard. Prediction sees the same."""
    stored = Image.open(io.BytesIO(for_shard(content)))
    assert "icc_profile" not in stored.info or for_shard(content) == content
    pixels, reading = (
        np.asarray(stored.convert("RGB")),
        Preprocessing(framing="whole", colour_profiles=True, ranges={}),
    )
    np.testing.assert_allclose(
        to_pixels(content, 8, reading).mean((0, 1)), pixels.mean((0, 1)), atol=3
    )
    return pixels


def encode(image, kind="PNG", **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("content", "colour"),
    [
        (encode(Image.new("L", (8, 8), 90)), (90, 90, 90)),
        (encode(Image.new("1", (8, 8), 1)), (255, 255, 255)),
        (encode(Image.new("I;16", (8, 8), 0x4000)), (64, 64, 64)),
        (encode(Image.new("RGBA", (8, 8), (0, 0, 0, 0))), (255, 255, 255)),
        (encode(Image.new("RGB", (8, 8), (255, 0, 0)).convert("P")), (255, 0, 0)),
        (encode(Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "JPEG"), (0, 255, 255)),
        (encode(Image.new("RGB", (8, 8), (1, 2, 3)), "BMP"), (1, 2, 3)),
        *(
            (encode(Image.new("RGB", (64, 64), (200, 40, 90)), kind, quality=95), (200, 40, 90))
            for kind in ("WEBP", "HEIF", "AVIF")
        ),
        (encode(Image.new("I;16", (8, 8), 0x4000), "TIFF"), (64, 64, 64)),
    ],
    ids="grey one-bit 16-bit transparent palette cmyk bmp webp heic avif tiff".split(),  # noqa: SIM905
)
def test_a_plain_reader_of_the_shard_sees_what_a_viewer_shows(content, colour):
    np.testing.assert_allclose(shown(content)[4, 4], colour, atol=2)


@pytest.mark.parametrize(("orientation", "size"), [(0, (40, 20)), (1, (40, 20)), (6, (20, 40))])
def test_orientation(orientation, size):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = for_shard(encode(Image.new("RGB", (40, 20)), "JPEG", exif=exif), 256)
    assert Image.open(io.BytesIO(stored)).size == size


def test_small_images_keep_their_bytes_and_large_ones_their_shape():
    small = encode(Image.new("RGB", (300, 64)), "JPEG")
    assert for_shard(small, 64) == small
    for width, height in [(1000, 500), (256, 128)]:
        stored = for_shard(encode(Image.new("RGB", (width, height)), "JPEG"), 64)
        assert Image.open(io.BytesIO(stored)).size == (128, 64)


def test_a_model_sees_the_whole_picture_or_its_centre_square():
    wide = Image.new("RGB", (60, 20), "red")
    wide.paste("blue", (15, 0, 45, 20))
    assert (to_pixels(encode(wide), 10, Preprocessing(framing="centre")) == (0, 0, 255)).all()
    row = to_pixels(encode(wide), 10, Preprocessing(framing="whole"))[5]
    assert row[[0, 5, 9]].tolist() == [[255, 0, 0], [0, 0, 255], [255, 0, 0]]


def test_a_panorama_too_long_for_a_jpeg_is_read():
    stored = Image.open(io.BytesIO(for_shard(encode(Image.new("L", (80_000, 300), 77)))))
    assert (stored.size, stored.getpixel((9, 9))) == ((16_384, 61), 77)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (".png", (RAMP * 1023).astype(np.uint16)),
        (".png", (RAMP * 4095).astype(np.uint16)),
        (".tif", (RAMP * 4095).astype(np.uint16)),
        (".tif", (RAMP * 2**20 * 0.99).astype(np.int32)),
        (".tif", (RAMP * 2000 - 1000).astype(np.int16)),
        (".tif", RAMP),
        (".tif", RAMP.astype(np.float64) * 255),
        (".tif", RAMP * 0.00095),
        (".tif", RAMP * 30 + 280),
        (".tif", np.where(RAMP == 0, np.nan, RAMP)),
        (".tif", np.where(RAMP == 0, -9999, RAMP)),
    ],
    ids="10 12 12-tiff 32 signed float double faint kelvins nan no-data".split(),  # noqa: SIM905
)
def test_a_deep_image_keeps_its_detail_and_its_colours(kind, values, channels):
    # OpenCV writes blue, green, red.
    planes = values if channels == 1 else np.dstack([values[:, ::-1], values, values])
    row = shown(cv2.imencode(kind, planes)[1].tobytes())[0].astype(int)
    assert (np.diff(row[1:, 0]) > 0).all() and row[0, 0] < 6 and row[-1, 0] > 230
    assert row[0, 2] == (row[0, 0] if channels == 1 else row[-1, 0])


@pytest.mark.parametrize(
    "content",
    [
        encode(Image.fromarray((RAMP * 60000).astype(np.uint16)), transparency=0),
        encode(Image.fromarray((RAMP * 200).astype(np.uint8)), transparency=0),
        encode(
            Image.fromarray((RAMP * 200).astype(np.uint8)).convert("RGB"), transparency=(0, 0, 0)
        ),
        encode(Image.fromarray((RAMP * 200).astype(np.uint8)).convert("P"), "GIF", transparency=0),
        encode(Image.merge("LA", [Image.new("L", (48, 8)), Image.fromarray(np.uint8(RAMP * 255))])),
        cv2.imencode(".png", np.dstack([RAMP * 30000] * 3 + [RAMP * 65535]).astype(np.uint16))[
            1
        ].tobytes(),
    ],
    ids=["16-bit", "grey", "rgb", "palette", "grey-alpha", "16-bit-rgba"],
)
def test_transparency_is_laid_over_white(content):
    row = shown(content)[0]
    assert row[0].min() == 255 and row[-1].max() < 240


def srgb():
    return ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "WEBP"])
def test_a_colour_profile_is_applied_and_a_broken_one_ignored(kind):
    exchanged = srgb().replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    blue = Image.new("RGB", (16, 16), (0, 0, 220))
    for profile, colour in (
        (exchanged, (220, 0, 0)),
        (b"broken", (0, 0, 220)),
        (srgb()[:200], (0, 0, 220)),
    ):
        np.testing.assert_allclose(
            shown(encode(blue, kind, icc_profile=profile))[4, 4], colour, atol=6
        )


def test_a_grey_profile_is_applied():
    linear = b"curv" + struct.pack(">4xIH2x", 1, 256)
    header = bytearray(srgb()[:128])
    header[16:20] = b"GRAY"
    profile = header + struct.pack(">I4sII", 1, b"kTRC", 144, len(linear)) + linear
    profile[:4] = len(profile).to_bytes(4)
    content = encode(Image.new("L", (8, 8), 128), icc_profile=bytes(profile))
    np.testing.assert_allclose(shown(content)[4, 4], 188, atol=2)


def test_a_cmyk_profile_is_applied():
    """This one says that every mixture of inks is a middle grey."""
    ramp, identity = (
        bytes(range(256)),
        struct.pack(">9i", *(65536 * np.eye(3, dtype=int).flatten())),
    )
    table = b"mft1" + struct.pack(">4x3Bx", 4, 3, 2) + identity + 4 * ramp + 48 * b"\x80" + 3 * ramp
    header = bytearray(srgb()[:128])
    header[12:24] = b"prtrCMYKLab "
    profile = header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    profile[:4] = len(profile).to_bytes(4)
    content = encode(Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "JPEG", icc_profile=bytes(profile))
    np.testing.assert_allclose(shown(content)[4, 4], 119, atol=10)


def test_a_small_file_in_srgb_keeps_its_bytes():
    assert for_shard(content := encode(photograph(0), "JPEG", icc_profile=srgb())) == content


def test_large_or_malformed_metadata_leaves_the_picture():
    picture, notes = photograph(0, (64, 40)), PngImagePlugin.PngInfo()
    notes.add_itxt("XML:com.adobe.xmp", "<li>layer</li>" * 200_000, zip=True)
    comment = PngImagePlugin.PngInfo()
    comment.add_text("Comment", "sound")
    with_wrong_checksum = encode(picture, pnginfo=comment).replace(b"sound", b"SOUND")
    for content in (encode(picture, pnginfo=notes), with_wrong_checksum):
        assert (shown(content) == np.asarray(picture)).all()
    # An orientation, and beside it a resolution that is text.
    fields = struct.pack("<HHHII", 2, 0x0112, 3, 1, 6) + struct.pack(
        "<HHI4sI", 0x011A, 2, 3, b"72", 0
    )
    assert shown(encode(picture, "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0" + fields)).shape == (
        64,
        40,
        3,
    )
    assert shown(encode(picture, "JPEG", exif=b"Exif\0\0nonsense")).shape == (40, 64, 3)


@given(st.sampled_from(["JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP"]), st.randoms())
@settings(max_examples=300)
def test_no_damage_ends_in_another_error(kind, random):
    exif = Image.Exif()
    exif[0x0112] = 6
    content = bytearray(encode(photograph(0, (16, 16)), kind, exif=exif, icc_profile=srgb()))
    for _ in range(3):
        content[random.randrange(min(len(content), 200))] = random.randrange(256)
    with suppress(UnreadableImageError):
        assert Image.open(io.BytesIO(for_shard(bytes(content)))).format in ("JPEG", "PNG")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [15_000, 30_000])
def test_an_enormous_image_is_refused_from_its_header(side):
    with pytest.raises(UnreadableImageError, match="200 megapixels"):
        for_shard(f"P6 {side} {side} 255 ".encode(), 256)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_cut_file_is_refused(kind):
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    whole = encode(Image.fromarray(noise), kind)
    for length in (0, 10, 40, len(whole) // 2):
        with pytest.raises(UnreadableImageError):
            for_shard(whole[:length], 256)
