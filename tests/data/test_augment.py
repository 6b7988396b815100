import numpy as np
import torch
from torch.nn import functional

from fsl.data.augment import Augmentation, to_images


def augment(settings, pixels, size=16):
    draws = settings.draw(np.random.default_rng(0), len(pixels), size)
    with torch.autocast("cpu", torch.bfloat16):
        return settings.apply(pixels, torch.from_numpy(draws), size)


def one_image(copies):
    generator = torch.Generator().manual_seed(0)
    image = torch.randint(256, (1, 16, 16, 3), dtype=torch.uint8, generator=generator)
    return image.expand(copies, -1, -1, -1)


def test_no_augmentation_is_the_identity():
    pixels = one_image(2)
    torch.testing.assert_close(
        augment(Augmentation(flip=False, shift=0), pixels), to_images(pixels)
    )


def test_each_image_gets_its_own_exact_shift_and_flip():
    pixels = one_image(60)
    centre = to_images(pixels)[0, :, 4:12, 4:12]
    found = set()
    for image in augment(Augmentation(shift=0.125), pixels):
        matches = [
            (flip, x, y)
            for flip in (False, True)
            for x in range(2, 7)
            for y in range(2, 7)
            if torch.allclose(
                (image.flip(2) if flip else image)[:, y : y + 8, x : x + 8], centre, atol=1e-5
            )
        ]
        assert len(matches) == 1
        found.update(matches)
    assert len(found) > 25
    assert {flip for flip, _, _ in found} == {False, True}


def test_a_smaller_size_shows_the_whole_image():
    pixels = one_image(1)
    smaller = augment(Augmentation(flip=False, shift=0), pixels, size=8)
    torch.testing.assert_close(smaller, functional.avg_pool2d(to_images(pixels), 2))


def test_a_box_is_painted_at_its_chance_and_size():
    pixels = torch.zeros(400, 16, 16, 3, dtype=torch.uint8)
    painted = augment(Augmentation(box=0.5), pixels, size=64)[:, 0] > 0
    areas = painted.float().mean((1, 2))
    assert torch.equal(painted.sum((1, 2)), painted.any(1).sum(1) * painted.any(2).sum(1))
    assert 0.43 < (areas > 0).float().mean() < 0.57
    assert 0.015 < areas[areas > 0].min() < 0.04 and 0.35 < areas.max() < 0.42


def test_colour_changes_differ_and_stay_in_range():
    images = augment(Augmentation(flip=False, shift=0, colour=0.5), one_image(20))
    assert images.min() >= 0 and images.max() <= 1
    assert images.mean((1, 2, 3)).std() > 0.05
