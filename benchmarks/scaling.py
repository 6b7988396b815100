"""Streaming from S3, one worker beside two, and the bytes that a step moves.

    python -m benchmarks.scaling DATA

DATA is packed miniImageNet. It starts an S3 server on loopback. Run it on a quiet machine.
"""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from benchmarks.common import RESULTS, record, run_fsl
from fsl.config.overrides import resolve
from fsl.data.manifest import Dataset
from fsl.models.methods import build
from fsl.storage import locate
from fsl.training.events import EventReader, Metrics
from infra.rehearsal import BUCKET, rehearsal

IMAGE_BYTES = 3 * 84**2
STAGE = {"kind": "episodic", "batch": 2, "way": 16, "shot": 4, "queries": 1, "lr": 0.1}
STAGE |= {"rotate_roles": True}


def train(data, workers, steps, *assignments, **environment):
    """ProtoNet, on 160 images a step. Returns its curves, and the peak memory at each point."""
    stages = json.dumps({"episodic": STAGE | {"steps": steps, "validations": 1}})
    command = ["train", "protonet", "--no-test", "--data", data, "--workers", workers]
    command += [f"stages={stages}", "validation.images=1", "model={method: protonet}", *assignments]
    with TemporaryDirectory() as home:
        samples = run_fsl(command, **environment, FSL_HOME=home, FSL_STORAGE=home)
        (events,) = Path(home).glob("runs/*/*/events")
        points = [e for e in EventReader(locate(events)).new_events() if isinstance(e, Metrics)]
    held = [max(own[0] for at, own in samples if at <= point.time) / 1e9 for point in points]
    return [point.values for point in points], held


def rate(curves):
    """Without the first fifth, in which the libraries tune themselves."""
    return 1 / fmean(1 / values["images_per_second"] for values in curves[len(curves) // 5 :])


def streaming(data):
    images = Dataset.open(locate(data)).split("train").images
    pool_gb = images * IMAGE_BYTES / 1e9 / 10
    with rehearsal() as (cluster, _):
        cluster.start_s3()
        os.environ.update({k: v for k, v in cluster.settings.items() if k.startswith("AWS_")})
        for file in Path(data).iterdir():
            (locate(BUCKET) / f"data/{file.name}").write(file.read_bytes())
        curves, held = train(f"{BUCKET}/data", 0, 600, f"pool_gb={pool_gb}")
    seconds = [1 / values["images_per_second"] for values in curves]
    return {
        "pool_gb": pool_gb,
        "data_wait_share": fmean([values["data_wait_share"] for values in curves], seconds),
        "images_per_second": rate(curves),
        # The last point comes after validation.
        "peak_gb_by_fifth": held[len(held) // 5 - 2 :: len(held) // 5],
    }


def workers(data):
    def run(count):
        return rate(train(data, count, 100, LOKY_MAX_CPU_COUNT=str(count))[0])

    one, two = run(1), run(2)
    with ThreadPoolExecutor() as pool:
        apart = sum(pool.map(run, [1, 1]))
    return {"one": one, "two": two, "ratio": two / one, "two_separate_runs": apart}


def bytes_per_step(data):
    split = Dataset.open(locate(data)).split("train")
    stored = sum(shard.bytes for shard in split.shards) / split.images
    result = {"stored_per_image": stored}
    for name in ("protonet", "forget-update-frozen", "paper/can", "paper/csei-can"):
        recipe = resolve(name, {}).recipe
        stage, model = recipe.stages["episodic"], build(recipe.model, recipe.dimensions(split))
        model.backbone.requires_grad_(not stage.freeze_backbone)
        images = stage.batch_plan(recipe).originals_per_step
        result[name] = {
            "episodes": stage.batch,
            "images": images,
            "gradients": sum(p.nbytes for p in model.parameters() if p.requires_grad),
            "read_if_streamed": images * stored,
        }
    return result


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    parts = (bytes_per_step, workers, streaming)
    record(RESULTS / "scaling.json", {part.__name__: part(sys.argv[1]) for part in parts})
