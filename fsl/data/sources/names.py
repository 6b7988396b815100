"""What the name of a file or folder says: a split, clutter, or a class however it is spelt."""

import os
import re
import unicodedata

SPLITS = ("train", "val", "test")

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SPLIT_NAMES = _SPLIT_WORDS | {"base": "train", "novel": "test"}
_IMAGE_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .webp .bmp .tif .tiff .gif .ppm .pgm .heic .heif .avif".split()  # noqa: SIM905
)
# What archivers, network drives and Windows leave, and Windows' thumbnails of a folder.
_CLUTTER = re.compile(
    r"\..*|__macosx|__pycache__|@(eadir|__thumb|recycle|recently-snapshot|transcode|tmp|sharebin)"
    r"|[#~](recycle|snapshot)|\$recycle\.bin|recycler|system volume information|lost\+found"
    r"|(network trash folder|temporary items)|thumbs\.db.*|albumart(small|_\{.*)\.jpg",
    re.IGNORECASE | re.DOTALL,
)


def split_named(name: str) -> str | None:
    return _SPLIT_NAMES.get(re.sub(r"^meta[-_ ]?", "", name.strip().lower()))


def split_mentioned(name: str) -> str | None:
    """Also as one word of several, as in `train_cropped`, `seg_test` and `TrainingSet`."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    splits = {_SPLIT_WORDS.get(re.sub(r"set$", "", word.lower())) for word in words} - {None}
    return split_named(name) or (splits.pop() if len(splits) == 1 else None)


def is_hidden(name: str) -> bool:
    return _CLUTTER.fullmatch(name) is not None


def is_image(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in _IMAGE_SUFFIXES and not is_hidden(name)


def spelling(name: str) -> str:
    """The same for names that differ only in letter case, Unicode form or spaces."""
    folded = unicodedata.normalize("NFC", unicodedata.normalize("NFD", name).casefold())
    return "/".join(" ".join(part.split()) for part in folded.split("/"))
