"""The command as a user gives it, on real Ray. Each start of Ray costs half a minute."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from fsl.home import home
from fsl.listener import Listener
from tests.helpers import TINY, TINY_SEARCH, flip_a_bit, pack_folder

pytestmark = [pytest.mark.stack, pytest.mark.ray, pytest.mark.usefixtures("client")]


def start(*arguments, command="train"):
    recipe = [TINY] if command == "train" else []
    command = [sys.executable, "-m", "fsl", command, *recipe, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, start_new_session=True, **pipes)


def finish(process):
    try:
        return process.communicate(timeout=240)
    finally:
        process.kill()


def the_run():
    from fsl.tracking.store import Store

    store = Store()
    (run,) = store.client.search_runs([store.runs])
    return run


def statuses():
    from fsl.tracking.store import Store

    store = Store()
    return [run.info.status for run in store.client.search_runs([store.runs, store.stages])]


def wait_for(condition, process):
    deadline = time.monotonic() + 180
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline, finish(process)
        time.sleep(0.1)


def test_two_workers_are_interrupted_and_then_finish_the_same_run(patterns):
    # Each validation waits half a second for Ray Train, which leaves time for the interruption.
    arguments = ["--data", patterns.root, "--workers", 2, "--json"]
    arguments += ["episodic.steps=60", "episodic.validations=12"]
    process = start(*arguments)
    wait_for(lambda: any(home().glob("runs/*/*/checkpoints/episodic.safetensors")), process)
    children = psutil.Process(process.pid).children(recursive=True)
    # A terminal sends Ctrl-C to the whole process group.
    os.killpg(process.pid, signal.SIGINT)
    out, err = finish(process)
    assert (process.returncode, out) == (130, "") and "Traceback" not in err
    assert the_run().info.status == "KILLED"
    _, alive = psutil.wait_procs(children, timeout=20)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)

    process = start(*arguments)
    out, err = finish(process)
    assert process.returncode == 0, err
    report, run = json.loads(out), the_run()
    assert (run.info.run_id, run.info.status) == (report["run_id"], "FINISHED")
    assert report["test"]["accuracy"] > 0.6 and report["images_per_second"] > 0
    assert report["stages"]["episodic"]["hardware"].startswith("2 ×")
    assert Path(report["model"], "model.safetensors").exists()
    assert not any(noise in err for noise in ("INFO", "WARN", "pid=", "Warning"))


@pytest.mark.slow
def test_a_workers_error_reaches_the_user_and_fails_the_run(patterns_folder, tmp_path):
    data = pack_folder(patterns_folder, tmp_path / "packed", shard_images=48)
    flip_a_bit(tmp_path / "packed/val-00002.tar")
    process = start("--data", data.root, "--workers", 2)
    _, err = finish(process)
    assert process.returncode == 2
    assert "val-00002.tar is damaged" in err and "Traceback" not in err
    assert the_run().info.status == "FAILED"


def test_a_start_that_times_out_is_cleared_away_and_tried_again(monkeypatch):
    from fsl.errors import FslError
    from fsl.launch import runtime

    left, own = [], subprocess.Popen(["sleep", "60"])

    def time_out(**_):
        left.append(subprocess.Popen(["sh", "-c", "read _", runtime.ray.__file__], stdin=-1))
        raise Exception("The current node timed out during startup. This could happen because")

    monkeypatch.setattr(runtime.ray, "init", time_out)
    with pytest.raises(FslError, match="--workers 0"), runtime.Cluster(1, Listener()) as cluster:
        cluster.start([])
    assert [process.wait(5) for process in left] == [-signal.SIGKILL] * 3 and own.poll() is None
    own.kill()


def test_a_machine_without_memory_is_named(monkeypatch):
    import ray.train

    from fsl.errors import FslError
    from fsl.launch.trainer import Trainer

    # As Ray raises it. Its own monitor, set off on purpose, ends other processes each time.
    def fail(*_):
        raise ray.train.ControllerError(ray.exceptions.OutOfMemoryError("4 worker(s) were killed"))

    monkeypatch.setattr(Trainer, "_fit", fail)
    with pytest.raises(FslError, match="ran out of memory"):
        Trainer(None, None).fit(None).result()


def test_a_search_is_interrupted_and_resumes_without_repeating_a_trial(glyphs):
    arguments = [TINY_SEARCH, "--data", glyphs.root, "--json", "episodic.steps=60"]
    process = start(*arguments, command="tune")

    def ended():
        files = home().glob("runs/*/*/trials/*.json")
        trials = (json.loads(file.read_text()) for file in files)
        return {trial["number"]: trial for trial in trials if trial["state"] != "running"}

    wait_for(lambda: len(ended()) >= 2, process)
    os.killpg(process.pid, signal.SIGINT)
    out, err = finish(process)
    assert (process.returncode, out) == (130, "") and "Traceback" not in err
    assert "RUNNING" not in statuses() and "KILLED" in statuses()
    before = ended()
    results = {file: file.stat().st_mtime for file in home().glob("runs/*/*-r0-*/result.json")}
    assert 2 <= len(before) < 6

    process = start(*arguments, command="tune")
    out, err = finish(process)
    assert process.returncode == 0, err
    trials = json.loads(out)["trials"]
    assert len(trials) == 6 and {trial["state"] for trial in trials} == {"finished", "stopped"}
    assert all(ended()[number]["scores"] == trial["scores"] for number, trial in before.items())
    assert not any(f"Trial {number} " in err for number in before)
    assert results == {file: file.stat().st_mtime for file in results}
    assert set(statuses()) == {"FINISHED"}
    assert not any(noise in err for noise in ("INFO", "WARN", "pid=", "Warning"))
