"""What fills a hole. An inpainter takes [n, H, W, 3] pixels and [n, H, W] masks."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from fsl.errors import UsageError

Pixels = NDArray[np.uint8]
Masks = NDArray[np.bool_]
Inpainter = Callable[[Pixels, Masks], Pixels]

_TELEA_RADIUS = 3
_ONNX_SIDE_MULTIPLE = 8
_ONNX_CONTRACT = (
    "An ONNX inpainter takes float32 `image`, [n, 3, H, W] from 0 to 1, and `mask`, [n, 1, H, W] "
    "with 1 in the hole, and returns [n, 3, H, W] from 0 to 255."
)


def inpaint(inpainter: Inpainter, pixels: Pixels, masks: Masks) -> Pixels:
    """The inpainter never sees what a hole hid, and changes nothing outside it."""
    blanked = pixels.copy()
    blanked[masks] = 0
    blanked[masks] = inpainter(blanked, masks)[masks]
    return blanked


def hole_error(inpainter: Inpainter, batches: list[tuple[Pixels, Masks]]) -> float:
    """The mean absolute error inside the holes, on a scale of 0 to 1."""
    total = values = 0
    for pixels, masks in batches:
        errors = inpaint(inpainter, pixels, masks)[masks].astype(np.int16) - pixels[masks]
        total, values = total + int(np.abs(errors).sum()), values + errors.size
    return total / (255 * max(1, values))


def zero(pixels: Pixels, masks: Masks) -> Pixels:
    return pixels


def mean_colour(pixels: Pixels, masks: Masks) -> Pixels:
    """Of each image outside its hole: the least that an inpainter should beat."""
    known = np.maximum((~masks).sum((1, 2)), 1)[:, None]
    colours = (pixels.sum((1, 2)) / known).round().astype(np.uint8)
    return np.broadcast_to(colours[:, None, None], pixels.shape)


def telea(pixels: Pixels, masks: Masks) -> Pixels:
    """Telea's fast marching method (2004), which needs no weights."""

    def fill(image: Pixels, mask: Masks) -> Pixels:
        return np.asarray(cv2.inpaint(image, mask.view(np.uint8), _TELEA_RADIUS, cv2.INPAINT_TELEA))

    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        return np.stack(list(threads.map(fill, pixels, masks)))


class OnnxInpainter:
    """A user's network, with the inputs and output of LaMa's exported files. It runs on the CPU."""

    def __init__(self, content: bytes, origin: object) -> None:
        # It would otherwise report to its makers.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        self._refusal = f"{origin} cannot inpaint: "
        try:
            self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its errors share no narrower class.
            raise UsageError(f"{self._refusal}{error}\n{_ONNX_CONTRACT}") from error

    def check(self, size: int) -> None:
        """Refuse a file that breaks the contract, such as one whose holes would come out black."""
        pixels, masks = np.full((1, size, size, 3), 192, np.uint8), np.zeros((1, size, size), bool)
        masks[:, size // 3 : size // 2, size // 3 : size // 2] = True
        try:
            brightest = inpaint(self, pixels, masks)[masks].max(initial=0)
        except Exception as error:
            raise UsageError(f"{self._refusal}{error}\n{_ONNX_CONTRACT}") from error
        if brightest <= 1:
            raise UsageError(
                f"{self._refusal}it leaves a hole in a light grey image black.\n{_ONNX_CONTRACT}"
            )

    def __call__(self, pixels: Pixels, masks: Masks) -> Pixels:
        return np.stack([self._fill(*pair) for pair in zip(pixels, masks, strict=True)])

    def _fill(self, image: Pixels, mask: Masks) -> Pixels:
        rounded = -(-len(image) // _ONNX_SIDE_MULTIPLE) * _ONNX_SIDE_MULTIPLE
        declared = self._session.get_inputs()[0].shape[2:]
        height, width = (side if isinstance(side, int) else rounded for side in declared)
        # The hole grows to cover every pixel that resizing mixes with its black.
        hole = cv2.resize(mask.astype(np.float32), (width, height)) > 0
        resized = cv2.resize(image.astype(np.float32) / 255, (width, height)) * ~hole[..., None]
        inputs = {"image": resized.transpose(2, 0, 1), "mask": hole[None].astype(np.float32)}
        output = self._session.run(None, {name: value[None] for name, value in inputs.items()})[0]
        if output.shape != (1, 3, height, width) or not np.isfinite(output).all():
            raise UsageError(f"{self._refusal}its output, {output.shape}, is not a finite image.")
        filled = output[0].transpose(1, 2, 0).astype(np.float32)
        filled = cv2.resize(filled, mask.shape[::-1], interpolation=cv2.INTER_AREA)
        return np.asarray(filled.round().clip(0, 255), np.uint8)
