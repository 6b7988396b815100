"""The fitted head beside its rivals, with DINOv2-small and all classes at once.

python -m benchmarks.heads CUB OMNIGLOT PHOTOS

CUB has split folders, OMNIGLOT has images_evaluation, and PHOTOS has class folders. A second run
finds the embeddings in fsl's cache.
"""

import random
import sys
import warnings
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from torch.nn import functional

from benchmarks.common import RESULTS, record
from benchmarks.predicting import MODEL, calibration
from benchmarks.textures import write_textures
from fsl import api
from fsl.predicting.checking import check_support

DRAWS, MOST_IMAGES, CHARACTERS = 20, 40, 50
# One example a class cannot be cross-validated. There, the best of these on the queries counts.
STRENGTHS = (0.1, 0.01, 0.001)


class Images:
    def __init__(self, blank, folders):
        self.blank = blank
        self.files = {str(each): sorted(each.iterdir())[:MOST_IMAGES] for each in folders}
        names, vectors = blank.embed([file for own in self.files.values() for file in own])
        self.vectors = dict(zip(map(Path, names), functional.normalize(vectors), strict=True))

    def draw(self, seed, shot, classes=None):
        """The support and the queries, as (class, file); and the files of the other classes."""
        generator = random.Random(seed)
        names = generator.sample(list(self.files), classes or len(self.files))
        orders = {n: generator.sample(self.files[n], len(self.files[n])) for n in names}
        support = [(name, file) for name in names for file in orders[name][:shot]]
        queries = [(name, file) for name in names for file in orders[name][shot:]]
        others = [file for name, own in self.files.items() if name not in names for file in own]
        return support, queries, others

    def predictor(self, support):
        predictor, by_class = self.blank.without_support(), defaultdict(list)
        for name, file in support:
            by_class[name].append(file)
        for name, files in by_class.items():
            predictor.add(name, files)
        return predictor

    def table(self, pairs):
        names, files = zip(*pairs, strict=True)
        return torch.stack([self.vectors[file] for file in files]).numpy(), np.array(names)


def rivals(images, support, queries, shot):
    (vectors, labels), (new, truths) = images.table(support), images.table(queries)
    classes = np.unique(labels)
    means = np.stack([vectors[labels == name].mean(0) for name in classes])
    answers = {
        "cosine": classes[(new @ means.T / np.linalg.norm(means, axis=1)).argmax(1)],
        "nearest": labels[(new @ vectors.T).argmax(1)],
    }
    if shot > 1:
        search = GridSearchCV(LogisticRegression(max_iter=300), {"alpha": STRENGTHS}, cv=5)
        answers["logistic"] = search.fit(vectors, labels).predict(new)
    for strength in STRENGTHS if shot == 1 else ():
        model = LogisticRegression(alpha=strength, max_iter=300).fit(vectors, labels)
        answers[f"logistic {strength}"] = model.predict(new)
    return {name: (answer == truths).mean() for name, answer in answers.items()}


def accuracy(images, seed, shot):
    support, queries, _ = images.draw(seed, shot)
    predictor = images.predictor(support)
    rows = predictor.predict([file for _, file in queries])
    are_right = np.array([row.label == name for row, (name, _) in zip(rows, queries, strict=True)])
    found = calibration(np.array([row.probability for row in rows]), are_right)
    if shot > 1:
        found["check"] = check_support(predictor, MODEL, is_timed=False).accuracy
        found["check_error"] = abs(found["check"] - found["accuracy"])
    return found | rivals(images, support, queries, shot)


def wrong_labels(images, seed, classes):
    """Of 5% changed labels among ten a class, the share among twice as many top suspects."""
    support, generator, changed = images.draw(seed, 10, classes)[0], random.Random(-seed), set()
    names = sorted({name for name, _ in support})
    for place in generator.sample(range(len(support)), len(support) // 20):
        name, file = support[place]
        support[place] = generator.choice([other for other in names if other != name]), file
        changed.add(str(file))
    suspects = check_support(images.predictor(support), MODEL, is_timed=False).suspects
    top = {each.image for each in suspects[: 2 * len(changed)]}
    return {"found": len(top & changed) / len(changed)}


def strangers(images, seed):
    support, queries, others = images.draw(seed, 10, len(images.files) // 2)
    predictor = images.predictor(support)
    return {
        name: np.mean([row.label is None for row in predictor.predict(files, min_familiarity=0.05)])
        for name, files in {"members": [file for _, file in queries], "strangers": others}.items()
    }


def mean(measure, images, *arguments):
    draws = [measure(images, seed, *arguments) for seed in range(DRAWS)]
    means = {key: round(float(np.mean([draw[key] for draw in draws])), 4) for key in draws[0]}
    tried = [means.pop(key) for key in list(means) if key.startswith("logistic ")]
    return means | ({"logistic": max(tried)} if tried else {})


def main(cub, omniglot, photos, textures):
    write_textures(textures)
    characters = sorted(Path(omniglot).glob("images_evaluation/*/*/"))
    sets = {
        "photos": (sorted(Path(photos).glob("*/")), 10),
        "omniglot": (random.Random(0).sample(characters, CHARACTERS), 10),
        "textures": (sorted(Path(textures).glob("*/")), 20),
        "cub": (sorted(Path(cub).glob("test/*/")), 20),
    }
    blank, result = api.load(MODEL), {}
    for name, (folders, most) in sets.items():
        images = Images(blank, folders)
        result[name] = {
            "classes": len(folders),
            "by_examples": {shot: mean(accuracy, images, shot) for shot in (1, 5, most)},
            "wrong_labels": mean(wrong_labels, images, 10 if name == "cub" else None),
            "turned_away": mean(strangers, images),
        }
        print(name, result[name], flush=True)
    record(RESULTS / "heads.json", {"model": MODEL, "draws": DRAWS, **result})


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The number of unique classes")
    with TemporaryDirectory() as folder:
        main(*sys.argv[1:], folder)
