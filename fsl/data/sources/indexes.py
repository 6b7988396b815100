"""Data sets that come with an index of their files: CUB's, Chen et al.'s and easyfsl's."""

import json
from collections.abc import Iterator
from pathlib import Path

from fsl.data.images import Edit
from fsl.data.sources.pictures import Picture, Source, read_lines, split_files
from fsl.data.sources.walking import Finder
from fsl.errors import UsageError

_CUB_SPLITS = ("train", "val", "train", "test")


def is_cub(folder: Path) -> bool:
    return (folder / "image_class_labels.txt").is_file()


def read_cub(folder: Path, source: Source, crop: bool) -> Iterator[Picture]:
    def by_id(name: str) -> dict[str, str]:
        lines = filter(None, map(str.strip, read_lines(folder / name)))
        return {key: rest.strip() for key, _, rest in (line.partition(" ") for line in lines)}

    classes, labels = by_id("classes.txt"), by_id("image_class_labels.txt")
    boxes = by_id("bounding_boxes.txt") if crop else {}
    splits = {name: _CUB_SPLITS[i % 4] for i, name in enumerate(sorted(classes.values()))}
    for key, file in by_id("images.txt").items():
        try:
            label, edit = classes[labels[key]], Edit()
            if crop:
                x, y, width, height = (round(float(number)) for number in boxes[key].split())
                edit = Edit(box=(x, y, x + width, y + height))
        except (KeyError, ValueError) as error:
            raise UsageError(f"The files in {folder} give {file} no valid class or box.") from error
        path = (folder / "images" / file).relative_to(source.root)
        yield Picture(splits[label], label, path.as_posix(), edit)


def read_json(folder: Path, source: Source) -> Iterator[Picture] | None:
    places = (folder, folder / "split", folder / "splits")
    files = next(filter(None, (split_files(place, r"(.+)\.json") for place in places)), {})
    # Annotations of other kinds are called train.json too.
    texts = (file.read_bytes() for file in files.values())
    if not any(b'"image_names"' in text or b'"class_roots"' in text for text in texts):
        return None
    finder = Finder(source.root)
    return (p for split, file in files.items() for p in _json_pictures(split, file, finder))


def _json_pictures(split: str, file: Path, finder: Finder) -> Iterator[Picture]:
    try:
        index = json.loads(file.read_bytes())
        if "class_roots" in index:
            for name, root in zip(index["class_names"], index["class_roots"], strict=True):
                images = finder.folder(root, file, split)
                yield from (Picture(split, str(name), image) for image in images)
            return
        names = dict(enumerate(map(str, index["label_names"])))
        for image, label in zip(index["image_names"], index["image_labels"], strict=True):
            yield Picture(split, names[label], finder.file(image, file, names[label], split))
    except (KeyError, TypeError, ValueError) as error:
        raise UsageError(
            f"{file} needs class_names with as many class_roots; or label_names, and image_names "
            f"with as many image_labels, which index label_names. {type(error).__name__}: {error}"
        ) from error
