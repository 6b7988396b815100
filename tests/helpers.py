"""Small data sets and recipes, and the engine run without Ray or MLflow."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fsl.config.overrides import resolve
from fsl.data.holes import open_erased
from fsl.data.loader import BatchLoader
from fsl.data.manifest import Dataset
from fsl.data.opening import pack_source
from fsl.data.pack import PackSettings
from fsl.data.shards import read_shard
from fsl.data.sources import Layout, scan
from fsl.home import home
from fsl.listener import Listener
from fsl.models.methods import METHODS
from fsl.stages.planning import RunOptions, plan
from fsl.stages.runner import run_stages, start_worker
from fsl.stages.training import TrainingStage
from fsl.storage import locate
from fsl.training.events import EventReader, EventWriter, Metrics

TINY = str(Path(__file__).with_name("tiny.yaml"))
TINY_SEARCH = str(Path(__file__).with_name("tiny-search.yaml"))
ERASING = {"image_size": 32, "erase.k": 3, "episodic.steps": 6}
EDGE_CONNECT = {"erase.inpainter": "edge-connect", "inpainter.width": 2, "inpainter.steps": 4}

_SEEDS = itertools.count(1000)
_SMALLER = {
    **{
        name: {"channel_vector": 4, "filter_size": 8}
        for name in ("forget-update", "update-only", "tcn")
    },
    **{name: {"channel_vector": 4, "hidden": 64} for name in ("gru", "lstm")},
    "baseline++": {"fit_steps": 5},
    "maml": {"inner_steps": 2, "inner_rate": 0.05},
    "matchingnet": {"scale": 20},
    "snail": {"embedding": 32, "filter_size": 8},
    "emd-fcn": {"fit_passes": 2, "fit_rate": 1},
    "emd-sampling": {"fit_passes": 2, "fit_rate": 1, "patches": 3},
}


def _small_models():
    """Every method in METHODS, and again with modulation if it takes that."""
    for settings in METHODS:
        name = settings.model_fields["method"].default
        model = {"method": name, "width": 16, **_SMALLER.get(name, {})}
        yield name, model
        if "modulation" in settings.model_fields:
            form = "concatenated" if name == "can" else "averaged"
            yield f"{name}-modulated", model | {"modulation": "both", "modulation_form": form}


SMALL_MODELS = dict(_small_models())


class Notes(Listener):
    def __init__(self):
        self.text = ""

    def note(self, text):
        self.text += text + "\n"


def write_classes(root, sizes, seed=0, prefix="class"):
    """A class is a 4×4 pattern of colours, and an image is that with noise."""
    generator = np.random.default_rng(seed)
    for label, size in enumerate(sizes):
        folder = root / f"{prefix}{label:03d}"
        folder.mkdir(parents=True)
        pattern = generator.uniform(40, 215, (4, 4, 3)).repeat(4, 0).repeat(4, 1)
        for index in range(size):
            pixels = (pattern + generator.normal(0, 25, pattern.shape)).clip(0, 255)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{index}.png")
    return root


def photograph(seed, size=(48, 48), cells=6):
    """Smooth, and unlike that of any other seed."""
    colours = np.random.default_rng(seed).integers(0, 256, (cells, cells, 3), np.uint8)
    return Image.fromarray(colours).resize(size, Image.Resampling.BICUBIC)


def save(file, picture=None, **options):
    """By default, a photograph that no other path has."""
    file.parent.mkdir(parents=True, exist_ok=True)
    (picture or photograph(next(_SEEDS))).save(file, **options)
    return file


def write_folders(root, names, count=3):
    return [save(root / name / f"{number}.jpg") for name in names for number in range(count)]


def files_by_class(dataset):
    found = {}
    for split in map(dataset.split, dataset.manifest.splits):
        for sample in (sample for shard in split.shards for sample in read_shard(split, shard)):
            found.setdefault(split.classes[sample.label], set()).add(sample.file)
    return found


def pack_folder(source, dest, listener=None, **settings):
    layout = {key: settings.pop(key) for key in vars(Layout()) if key in settings}
    source = scan(source, Layout(**layout))
    return pack_source(source, locate(dest), PackSettings(**settings), listener or Listener())


def make_spec(data, overrides=None, recipe=TINY, *, workers=1, **options):
    listener = options.pop("listener", Listener())
    storage = locate(options.pop("storage", home()))
    uri = str(data.root if isinstance(data, Dataset) else data)
    options = RunOptions(storage, uri, world_size=lambda *_: workers, **options)
    spec = plan(resolve(recipe, overrides or {}), options, listener)
    with spec.run.held(spec.stage_keys):
        return spec


def worker_of(spec, **changes):
    return replace(start_worker(spec), events=EventWriter(None), **changes)


def plan_of(recipe, stage="episodic"):
    return recipe.stages[stage].batch_plan(recipe)


def stepping_stages(recipe):
    return [name for name, stage in recipe.stages.items() if isinstance(stage, TrainingStage)]


def run_recipe(*arguments, **options):
    spec = make_spec(*arguments, **options)
    return spec, run_stages(spec)


def run_until(spec, steps_from_now):
    """Interrupt the run at a step. Returns the steps that it took."""
    taken, original = [], BatchLoader.__call__

    def loader(self, step):
        if len(taken) == steps_from_now:
            raise KeyboardInterrupt
        taken.append(step)
        return original(self, step)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BatchLoader, "__call__", loader)
        try:
            run_stages(spec)
        except KeyboardInterrupt:
            assert not spec.is_finished()
    return taken


def erased_split(spec, ranks):
    return open_erased(spec.run.storage / spec.run.result().stages["erase"].output, ranks)


def metrics_of(spec):
    events = EventReader(spec.run.events).new_events()
    return [event for event in events if isinstance(event, Metrics)]


def flip_a_bit(file):
    content = bytearray(Path(str(file)).read_bytes())
    content[len(content) // 2] ^= 1
    Path(str(file)).write_bytes(content)


def onnx_inpainter(side=None, scale=255, image="image"):
    """A network with LaMa's interface that fills a hole with each channel's largest value."""
    from onnx import TensorProto, helper

    def planes(name, count):
        shape = ["n", count, side or "h", side or "w"]
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    nodes = [
        helper.make_node("GlobalMaxPool", [image], ["colour"]),
        helper.make_node("Mul", ["colour", "mask"], ["fill"]),
        helper.make_node("Add", [image, "fill"], ["filled"]),
        helper.make_node("Mul", ["filled", "scale"], ["output"]),
    ]
    constant = helper.make_tensor("scale", TensorProto.FLOAT, [], [scale])
    inputs, outputs = [planes(image, 3), planes("mask", 1)], [planes("output", 3)]
    graph = helper.make_graph(nodes, "inpainter", inputs, outputs, [constant])
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()
