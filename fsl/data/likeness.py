"""Whether two files hold one photograph: saved again, converted or resized.

A signature is short enough to keep for every image, and finds candidates. Their pixels decide.
"""

import functools
import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SIGNATURE_BYTES = 32

Signatures = NDArray[np.uint8]
"""[images, 32]. The share of bits in which two differ is their thumbnails' angle, over π."""
Pairs = NDArray[np.int64]

_SIDE = 16
_CHROMA_SIDE = 4
# Sorted by a part of their bits, near signatures become neighbours. Each order is another chance.
_ORDERS, _NEIGHBOURS = 24, 4
_ROWS_AT_ONCE = 32_768
_CANDIDATE_BITS, _CANDIDATES = 28, 3

_LARGEST_COMPARED = 128
_MOST_COLOUR_SHIFT, _NOISE_LEVELS, _LEAST_DETAIL = 10, 12, 0.05
# The errors that are allowed in the detail and at the worst place. Resampling moves edges a little,
# while the frames of one camera, which are of one size, may differ by no more than that.
_SAME_SIZE, _RESIZED = (0.025, 0.65), (0.15, 1.5)

_BILINEAR = Image.Resampling.BILINEAR
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def thumbnail(picture: Image.Image) -> NDArray[np.uint8]:
    return np.asarray(picture.resize((_SIDE, _SIDE), _BILINEAR).convert("RGB"))


def signatures(thumbnails: Sequence[NDArray[np.uint8]]) -> Signatures:
    """Models' cards store them, so this function cannot change without a migration."""
    pixels = np.array(thumbnails, np.float32).reshape(-1, _SIDE, _SIDE, 3)
    luma = pixels @ _LUMA
    block = _SIDE // _CHROMA_SIDE
    chroma = pixels[..., ::2] - luma[..., None]
    chroma = chroma.reshape(-1, _CHROMA_SIDE, block, _CHROMA_SIDE, block, 2).mean((2, 4))
    # Differences between neighbours, as most photographs have the same few broad shapes.
    parts = np.diff(luma, axis=1), np.diff(luma, axis=2), chroma, luma.mean((1, 2)) - 128
    features = np.hstack([part.reshape(len(pixels), math.prod(part.shape[1:])) for part in parts])
    # Not a matrix product, whose threads would fight those of the other processes.
    projected = np.einsum("if,fb->ib", features, _directions(features.shape[1]))
    return np.packbits(projected > 0, axis=1)


@functools.cache
def _directions(features: int) -> NDArray[np.float32]:
    """Random signs, from a hash because NumPy's generators may change."""
    stream = hashlib.shake_256(b"fsl").digest(features * SIGNATURE_BYTES)
    bits = np.unpackbits(np.frombuffer(stream, np.uint8)).reshape(features, -1)
    return 2 * bits.astype(np.float32) - 1


def near_pairs(rows: Signatures, most_bits: int) -> Iterator[Pairs]:
    """Blocks of [pairs, 3]: two rows, and the bits in which they differ. A pair may come again.

    The work is that of sorting, however many of the images look alike.
    """
    words, generator = rows.view(np.uint64), np.random.default_rng(0)
    for _ in range(_ORDERS):
        chosen = generator.permutation(SIGNATURE_BYTES)[:8]
        order = rows.take(chosen, axis=1).view(np.uint64)[:, 0].argsort(kind="stable")
        for start in range(0, len(order), _ROWS_AT_ONCE):
            block = order[start : start + _ROWS_AT_ONCE + _NEIGHBOURS]
            sorted_words = words[block]
            for gap in range(1, _NEIGHBOURS + 1):
                bits = np.bitwise_count(sorted_words[gap:] ^ sorted_words[:-gap]).sum(1, np.int64)
                near = np.flatnonzero(bits <= most_bits)
                yield np.column_stack([block[near], block[near + gap], bits[near]])


def copy_groups(rows: Signatures, are_same: Callable[[Pairs], Iterable[bool]]) -> list[list[int]]:
    """The rows of each photograph that is there more than once."""
    # A forest, in which a row with no entry is a root.
    parents: dict[int, int] = {}
    tried: list[NDArray[np.int32]] = []

    def root(row: int) -> int:
        top = row
        while top in parents:
            top = parents[top]
        while row != top:
            parents[row], row = top, parents[row]
        return top

    for _ in range(_CANDIDATES):
        roots = np.arange(len(rows), dtype=np.int32)
        roots[list(parents)] = [root(row) for row in list(parents)]
        tried.append(nearest := _nearest(rows, roots, tried))
        (own,) = np.nonzero(nearest >= 0)
        if not len(own):
            break
        pairs = np.unique(np.sort(np.column_stack([own, nearest[own]])), axis=0)
        for pair, is_same in zip(pairs, are_same(pairs), strict=True):
            first, second = sorted(root(int(row)) for row in pair)
            if is_same and first != second:
                parents[second] = first
    groups: dict[int, list[int]] = {}
    for row in sorted(parents):
        groups.setdefault(root(row), [root(row)]).append(row)
    return list(groups.values())


def _nearest(
    rows: Signatures, roots: NDArray[np.int32], tried: list[NDArray[np.int32]]
) -> NDArray[np.int32]:
    """Each row's nearest in another group that it has not been compared with, or -1."""
    none = np.iinfo(np.int64).max
    best = np.full(len(rows), none)
    for block in near_pairs(rows, _CANDIDATE_BITS):
        first, second, bits = block.T
        is_new = roots[first] != roots[second]
        for earlier in tried:
            is_new &= (earlier[first] != second) & (earlier[second] != first)
        for own, other in ((first, second), (second, first)):
            np.minimum.at(best, own[is_new], bits[is_new] << 32 | other[is_new])
    # The low half is the row, and of `none` it is -1.
    return best.astype(np.int32)


def is_same_photograph(first: Image.Image, second: Image.Image) -> bool:
    """Whether they agree in colour, in fine detail, and at every place."""
    import cv2

    side = max(4, min(_LARGEST_COMPARED, *(2 * n // 3 for n in (*first.size, *second.size))))
    pair = first.convert("RGB"), second.convert("RGB")

    def scaled(side: int) -> list[NDArray[np.float32]]:
        return [np.asarray(p.resize((side, side), _BILINEAR), np.float32) for p in pair]

    if np.abs(np.subtract(*scaled(_CHROMA_SIDE))).max() > _MOST_COLOUR_SHIFT:
        return False
    lumas, window = [pixels @ _LUMA for pixels in scaled(side)], np.ones((5, 5), np.uint8)
    details = np.array([luma - cv2.blur(luma, window.shape) for luma in lumas])
    if (plainer := np.square(details).mean((1, 2)).min()) < _LEAST_DETAIL:
        return pair[0].tobytes() == pair[1].tobytes()
    # Compression errs beside edges. An object on a plain ground has an edge in one picture only.
    contrast = np.minimum(*(cv2.dilate(luma, window) - cv2.erode(luma, window) for luma in lumas))
    worst_place = (np.abs(lumas[0] - lumas[1]) / (_NOISE_LEVELS + contrast / 2)).max()
    of_detail, of_place = _SAME_SIZE if first.size == second.size else _RESIZED
    # Compression takes detail away, or adds its own. Either way, one has all that the plainer has.
    unshared = 1 - details.prod(0).mean() / plainer
    return bool(unshared < of_detail and worst_place < of_place)
