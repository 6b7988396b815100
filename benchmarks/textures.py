"""Generated textures: a data set that is unlike photographs, and whose colours say nothing.

python -m benchmarks.textures FOLDER [SEED]
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES, IMAGES, SIDE = 20, 40, 128


def texture(generator, bands, sharpness):
    """Noise through two bands of frequencies, turned, scaled and coloured at random."""
    frequencies = np.fft.fftfreq(SIDE)[:, None] + 1j * np.fft.fftfreq(SIDE)
    frequencies *= np.exp(generator.normal(0, 0.2) + 2j * np.pi * generator.random())
    radius, angle = np.log(np.abs(frequencies) + 1e-9), np.angle(frequencies)
    gain = sum(
        np.exp(-(((radius - centre) / width) ** 2) + focus * (np.cos(2 * (angle - turn)) - 1))
        / np.exp(centre)
        for centre, width, turn, focus in bands
    )
    field = np.fft.ifft2(gain * np.fft.fft2(generator.normal(size=gain.shape))).real
    shade = (1 + np.tanh(sharpness * field / field.std()))[..., None] / 2
    dark, light = generator.uniform(0, 110, 3), generator.uniform(145, 255, 3)
    return Image.fromarray((dark + shade * (light - dark)).astype(np.uint8))


def write_textures(folder, seed=0):
    generator = np.random.default_rng(int(seed))
    for label in range(CLASSES):
        bands = generator.uniform((-3.3, 0.15, 0, 0), (-1.7, 0.6, np.pi, 5), (2, 4))
        sharpness = np.exp(generator.uniform(-0.7, 1.5))
        (own := Path(folder, f"texture{label:02d}")).mkdir(parents=True)
        for number in range(IMAGES):
            texture(generator, bands, sharpness).save(own / f"{number}.png")


if __name__ == "__main__":
    write_textures(*sys.argv[1:])
