import gc
import os
import shutil
import socket
import sys

import pytest
from hypothesis import settings

from tests.helpers import pack_folder, run_recipe, write_classes

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

# Whatever the developer's shell holds, the tests stay on this host.
for name in (
    "RAY_ADDRESS",
    "MLFLOW_TRACKING_URI",
    "FSL_STORAGE",
    "FSL_NODES",
    "MLFLOW_DEFAULT_ARTIFACT_ROOT",
    "AWS_PROFILE",
    "AWS_SESSION_TOKEN",
):
    os.environ.pop(name, None)
os.environ.update(
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="disabled",
    RAY_GRAFANA_HOST="DISABLED",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S="0",
    # Ray's measurements of itself, which take a twentieth of a core for each node.
    REPORTER_UPDATE_INTERVAL_MS="60000",
    METRICS_RECORD_INTERVAL_S="60",
    GLOO_SOCKET_IFNAME=socket.if_indextoname(1),
    MLFLOW_DISABLE_TELEMETRY="true",
    DO_NOT_TRACK="1",
    MLFLOW_MODEL_CATALOG_URI="",
    MLFLOW_SKIP_PIP_REQUIREMENTS_CHECK="true",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_ACCESS_KEY_ID="local",
    AWS_SECRET_ACCESS_KEY="local",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:5555",
    RES_OPTIONS="attempts:0",
    HF_HUB_OFFLINE="1",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One process takes all that start Ray, and first, as they are long and two would crowd."""
    items.sort(key=lambda item: not item.get_closest_marker("ray"))
    for item in items:
        group = "ray" if item.get_closest_marker("ray") else item.path.parent.name + item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


def pytest_collection_finish():
    """Each full collection would walk all that torch and the tests have imported."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_unconfigure():
    """triton would report what is still frozen at the exit as leaks."""
    gc.unfreeze()


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("FSL_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def shared_stages(tmp_path_factory):
    """A storage in which tests reuse each other's stages."""
    return tmp_path_factory.getbasetemp() / "shared-stages"


@pytest.fixture
def users_module(tmp_path, monkeypatch):
    """Writes a module that this test alone can import, and gives its file."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(name, source):
        (file := tmp_path / f"{name}.py").write_text(source)
        return file

    yield write
    for file in tmp_path.glob("fsl_*.py"):
        sys.modules.pop(file.stem, None)


@pytest.fixture
def fsl(capsys, monkeypatch):
    from fsl.cli.main import main

    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def patterns_folder(tmp_path_factory):
    """Split folders of 10, 6 and 6 classes that a network tells apart within a few steps."""
    root = tmp_path_factory.mktemp("patterns")
    for seed, (split, classes) in enumerate({"train": 10, "val": 6, "test": 6}.items()):
        write_classes(root / split, [24] * classes, seed=seed, prefix=split)
    return root


@pytest.fixture(scope="session")
def patterns(patterns_folder, tmp_path_factory):
    return pack_folder(patterns_folder, tmp_path_factory.mktemp("packed"), shard_images=48)


@pytest.fixture(scope="session")
def glyph_folder(tmp_path_factory):
    from fsl.data.glyphs import render_glyphs

    root = tmp_path_factory.mktemp("glyphs")
    render_glyphs(root, classes=60)
    return root


@pytest.fixture(scope="session")
def glyphs(glyph_folder, tmp_path_factory):
    return pack_folder(glyph_folder, tmp_path_factory.mktemp("packed"))


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """Two tiny timm networks by their names, which the hub's cache then holds."""
    import timm
    import torch
    from huggingface_hub import constants
    from safetensors.torch import save_model

    cache, networks, commit = tmp_path_factory.mktemp("hub"), {}, "0" * 40
    for name in ("test_vit.r160_in1k", "test_resnet.r160_in1k"):
        torch.manual_seed(0)
        networks[f"timm/{name}"] = network = timm.create_model(name).eval()
        folder = cache / f"models--timm--{name}"
        (folder / "snapshots" / commit).mkdir(parents=True)
        (folder / "refs").mkdir()
        (folder / "refs/main").write_text(commit)
        save_model(network, folder / "snapshots" / commit / "model.safetensors")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(constants, "HF_HUB_CACHE", str(cache))
        yield networks


@pytest.fixture(scope="session")
def tiny_model(patterns, tmp_path_factory):
    """The folder of a trained ProtoNet."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FSL_HOME", str(tmp_path_factory.mktemp("tiny")))
        spec, _ = run_recipe(patterns, test=False)
    return spec.run.model.uri


@pytest.fixture(scope="session")
def bucket():
    """The URI of a bucket in an S3 server on loopback."""
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    boto3.client("s3").create_bucket(Bucket="images")
    yield "s3://images"
    server.stop()


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    from mlflow import MlflowClient

    file = tmp_path_factory.mktemp("store") / "mlflow.db"
    MlflowClient(f"sqlite:///{file}").search_experiments()
    return file


@pytest.fixture
def client(empty_store, home):
    """A copy, because creating a store takes seconds."""
    from fsl.tracking.store import Store

    home.mkdir()
    shutil.copy(empty_store, home)
    return Store().client
