"""The command as a user gives it, on real Ray. Each start of Ray costs half a minute."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from fsl.home import home
from tests.helpers import TINY, flip_a_bit, pack_folder

pytestmark = pytest.mark.stack

CHECKOUT = Path(__file__).parents[2]


def start(*arguments):
    command = [sys.executable, "-m", "fsl", "train", TINY, *map(str, arguments)]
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


def wait_for(condition, process):
    deadline = time.monotonic() + 180
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline, finish(process)
        time.sleep(0.1)


def test_two_workers_are_interrupted_and_then_finish_the_same_run(patterns):
    arguments = ["--data", patterns.root, "--workers", 2, "--json"]
    arguments += ["episodic.steps=800", "episodic.validations=10"]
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


def test_a_workers_error_reaches_the_user_and_fails_the_run(patterns_folder, tmp_path):
    data = pack_folder(patterns_folder, tmp_path / "packed", shard_images=48)
    # Only the second worker reads it, while the first waits in a collective.
    flip_a_bit(tmp_path / "packed/val-00002.tar")
    process = start("--data", data.root, "--workers", 2)
    _, err = finish(process)
    assert process.returncode == 2
    assert "val-00002.tar is damaged" in err and "Traceback" not in err
    assert the_run().info.status == "FAILED"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_ray_job_submit(patterns, tmp_path):
    # Without this file in its HOME, the head asks cloud metadata addresses where it is.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    scripts, dashboard = Path(sys.executable).parent, free_port()
    environment = os.environ | {
        "HOME": str(tmp_path),
        "PATH": f"{scripts}{os.pathsep}{os.environ['PATH']}",
        "RAY_AUTH_TOKEN": os.urandom(16).hex(),
    }
    command = [
        scripts / "ray",
        "start",
        "--head",
        "--block",
        "--num-cpus=2",
        f"--port={free_port()}",
    ]
    command += [f"--dashboard-port={dashboard}", f"--dashboard-agent-listen-port={free_port()}"]
    log = tmp_path / "head.log"
    with log.open("w") as file:
        head = subprocess.Popen(command, env=environment, stdout=file, stderr=subprocess.STDOUT)
    try:
        wait_for(lambda: "Ray runtime started" in log.read_text(), head)
        command = [scripts / "ray", "job", "submit", f"--address=http://127.0.0.1:{dashboard}"]
        command += ["--working-dir", ".", "--", "python", "jobs/train.py", "tests/tiny.yaml"]
        command += ["--data", str(patterns.root), "--workers", "2"]
        job = subprocess.run(
            command, cwd=CHECKOUT, env=environment, capture_output=True, text=True, timeout=300
        )
    finally:
        head.terminate()
        head.wait(60)
    assert job.returncode == 0, job.stdout + job.stderr
    run = the_run()
    assert run.info.status == "FINISHED" and run.data.metrics["test_accuracy"] > 0.6
    assert Path(run.data.tags["fsl.model"], "model.safetensors").is_relative_to(home())
