import io

import numpy as np
import pytest
from PIL import Image

from fsl.data.images import UnreadableImageError, for_shard, to_pixels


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
    ],
    ids=["grey", "one-bit", "16-bit", "transparent", "palette", "cmyk", "bmp"],
)
def test_a_plain_reader_of_the_shard_sees_what_a_viewer_shows(content, colour):
    stored = Image.open(io.BytesIO(for_shard(content, 256)[1])).convert("RGB")
    np.testing.assert_allclose(stored.getpixel((4, 4)), colour, atol=2)


@pytest.mark.parametrize(("orientation", "size"), [(0, (40, 20)), (1, (40, 20)), (6, (20, 40))])
def test_orientation(orientation, size):
    exif = Image.Exif()
    exif[0x0112] = orientation
    _, stored = for_shard(encode(Image.new("RGB", (40, 20)), "JPEG", exif=exif), 256)
    assert Image.open(io.BytesIO(stored)).size == size


def test_small_images_keep_their_bytes_and_large_ones_their_shape():
    small = encode(Image.new("RGB", (300, 64)), "JPEG")
    assert for_shard(small, 64) == ("jpg", small)
    for width, height in [(1000, 500), (256, 128)]:
        _, stored = for_shard(encode(Image.new("RGB", (width, height)), "JPEG"), 64)
        assert Image.open(io.BytesIO(stored)).size == (128, 64)


def test_pixels_are_the_centre_square():
    wide = Image.new("RGB", (60, 20), "red")
    wide.paste("blue", (15, 0, 45, 20))
    assert (to_pixels(encode(wide), 10) == (0, 0, 255)).all()


def test_an_enormous_image_is_refused():
    with pytest.raises(UnreadableImageError), pytest.warns(Image.DecompressionBombWarning):
        for_shard(encode(Image.new("1", (15_000, 14_000))), 256)
