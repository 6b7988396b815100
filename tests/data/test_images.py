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
        *(
            (encode(Image.new("RGB", (64, 64), (200, 40, 90)), kind, quality=95), (200, 40, 90))
            for kind in ("WEBP", "HEIF", "AVIF")
        ),
        (encode(Image.new("I;16", (8, 8), 0x4000), "TIFF"), (64, 64, 64)),
    ],
    ids="grey one-bit 16-bit transparent palette cmyk bmp webp heic avif tiff".split(),  # noqa: SIM905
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
