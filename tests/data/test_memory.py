"""Images that a program holds, in training, evaluation, episodes and prediction."""

import numpy as np
import pytest
import torch
from PIL import Image

from fsl import api
from fsl.data.opening import open_data
from fsl.errors import UsageError
from fsl.listener import Listener
from fsl.reports import CheckReport, Confusion
from fsl.storage import locate
from tests.helpers import TINY, run_recipe


class Items(torch.utils.data.Dataset):
    """As some are, it never raises IndexError."""

    def __init__(self, images, labels):
        self.class_names, self.labels = np.unique(labels, return_inverse=True)
        self.images = torch.from_numpy(images).permute(0, 3, 1, 2) / 255

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.images[index % len(self)], torch.tensor(self.labels[index % len(self)])


def arrays_of(folder):
    files = sorted(folder.rglob("*.png"))
    return np.stack([Image.open(file) for file in files]), [file.parent.name for file in files]


def test_every_form_gives_the_same_pack(patterns_folder, home):
    images, labels = arrays_of(patterns_folder / "train")
    forms = [
        (images, labels),
        (images / 255, np.array(labels)),
        (images.transpose(0, 3, 1, 2).astype(np.int64), labels),
        [*zip(map(Image.fromarray, images), labels, strict=True)],
        Items(images, labels),
    ]
    assert len({open_data(form, locate(home), Listener()).root.uri for form in forms}) == 1


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((torch.randn(4, 3, 8, 8), [0, 0, 1, 1]), "Leave out any normalisation"),
        ((np.zeros((4, 8, 8)), [0, 1]), "4 images have 2 labels"),
        ((np.zeros((4, 64)), [0, 0, 1, 1]), "a height, a width"),
        ((np.zeros((2, 8, 8)), np.eye(2)), "one name or number"),
        (np.zeros((4, 8, 8, 3), np.uint8), r"the tuple \(images, labels\)"),
        (dict.fromkeys(["train", "val"], (np.zeros((2, 8, 8)), [0, 1])), "add an offset"),
        ({"holdout": []}, "train, val and test"),
    ],
)
def test_mistakes(data, message, home):
    with pytest.raises(UsageError, match=message):
        open_data(data, locate(home), Listener())


@pytest.mark.stack
def test_a_model_trains_on_datasets_and_is_not_scored_on_them(patterns_folder):
    data = {split: Items(*arrays_of(patterns_folder / split)) for split in ("train", "val", "test")}
    report = api.train(TINY, data=data, workers=0)
    assert report.test.accuracy > 0.8
    assert api.train(TINY, data=data, workers=0).run_id == report.run_id
    scored = api.evaluate(report, data=data["test"], episodes=20)
    assert scored.checked and {c.name for c in scored.classes} == set(data["test"].class_names)
    drawn = api.episodes(data["test"], image_size=16)
    assert {name for each in drawn for name in each.classes} == set(data["test"].class_names)
    with pytest.raises(UsageError, match="is for a function"):
        api.evaluate(report, data=data["test"], image_size=32)
    with pytest.raises(UsageError, match="include-trained"):
        api.evaluate(report.model, data=data["train"])


@pytest.mark.stack
def test_a_function_is_scored_on_the_episodes_that_a_loop_is_given(patterns):
    def corner(images):
        return images[:, 0, 0, :4].numpy() - 0.5

    task, right = {"shot": 2, "queries": 3, "image_size": 16}, []
    for support, support_labels, queries, labels, _ in api.episodes(
        patterns.root.uri, "test", count=30, **task
    ):
        units = torch.nn.functional.normalize(torch.tensor(corner(support)))
        means = torch.stack([units[support_labels == label].mean(0) for label in range(5)])
        cosines = torch.cosine_similarity(torch.tensor(corner(queries))[:, None], means, dim=2)
        right.append(cosines.argmax(1) == labels)
    network = torch.nn.Sequential(torch.nn.BatchNorm2d(3), torch.nn.Flatten())
    report = api.evaluate(corner, data=patterns.root.uri, episodes=30, against=network, **task)
    assert report.accuracy == pytest.approx(torch.cat(right).float().mean().item(), abs=0.005)
    assert report.difference.accuracy < -0.2 and not report.checked
    assert network.training and network[0].num_batches_tracked == 0
    with pytest.raises(UsageError, match="a row for each image"):
        api.evaluate(lambda images: images.mean(), data=patterns.root.uri)


def test_arrays_are_predicted_as_their_files_are(patterns, patterns_folder):
    predictor = api.load(run_recipe(patterns)[0].run.model.uri, patterns_folder / "test")
    files = sorted((patterns_folder / "test/test003").iterdir())
    images, expected = (
        arrays_of(patterns_folder / "test/test003")[0],
        predictor.probabilities(files),
    )
    torch.testing.assert_close(predictor.probabilities(images), expected)
    one = torch.from_numpy(images[0]).permute(2, 0, 1) / 255
    torch.testing.assert_close(predictor.probabilities(one), expected[:1])
    support = arrays_of(patterns_folder / "test")
    for form in (support, Items(*support)):
        from_memory = api.load(predictor.folder.uri, form)
        torch.testing.assert_close(from_memory.probabilities(files), expected)
    with pytest.raises(UsageError, match="fsl_module:Class"):
        api.load(torch.nn.Flatten(), support)


def test_a_name_in_a_notebooks_table_stays_text():
    pair = Confusion(truth="<script>", prediction="b", queries=1)
    nothing = dict.fromkeys(["accuracy", "ci95", "images_per_second"])
    lists = {"copies": ["<img>"], "classes": [], "suspects": [], "confusions": [pair]}
    page = CheckReport(model="<b>", head="own", examples=2, **nothing, **lists)._repr_html_()
    assert "&lt;script&gt;" in page and page.count("&lt;") == 3
