"""The Slurm script runs here with stand-ins for ray, srun and fsl."""

import psutil
import pytest

from fsl.launch.resources import Nodes, declared_capacity
from tests.infra.files import run, write_program

ALLOCATION = {
    "SLURM_JOB_ID": "7",
    "SLURM_JOB_NUM_NODES": "3",
    "SLURM_CPUS_PER_TASK": "8",
    "SLURM_GPUS_ON_NODE": "2",
    "SLURMD_NODENAME": "127.0.0.1",
}
LIVES = 'echo $$ >>"$FOLDER/pids"; exec sleep 60'


def submit(folder, *, fsl, srun=LIVES, head=LIVES):
    cases = f'start) {head};; health-check) test -e "$FOLDER/pids";;'
    ray = f'echo "$@" >"$0.$1"; case $1 in {cases} esac'
    for name, body in {"ray": ray, "srun": srun, "fsl": fsl}.items():
        write_program(folder, name, body)
    command = "infra/slurm.sh", "train", "two words"
    result = run(*command, programs=folder, FOLDER=str(folder), **ALLOCATION)
    pids = [int(pid) for file in folder.glob("pids") for pid in file.read_text().split()]
    assert not [pid for pid in pids if psutil.pid_exists(pid)]
    assert not (folder / "ray.stop").exists()
    return result


@pytest.mark.parametrize("status", [0, 2])
def test_the_job_ends_as_its_command_does(tmp_path, monkeypatch, status):
    result = submit(tmp_path, fsl=f'printf "%s\\n" "$@" "$RAY_ADDRESS" "$FSL_NODES"; exit {status}')
    *arguments, address, nodes = result.stdout.splitlines()
    assert (result.returncode, arguments) == (status, ["train", "two words"])
    assert address == "127.0.0.1:20021"
    assert "--ray-client-server-port=20023" in (tmp_path / "ray.start").read_text()
    monkeypatch.setenv("FSL_NODES", nodes)
    assert declared_capacity(address).nodes == [Nodes(count=3, cpus=8, gpus=2)]


@pytest.mark.parametrize("lost", ["head", "srun"])
def test_a_lost_node_fails_the_job(tmp_path, lost):
    result = submit(tmp_path, fsl=LIVES, **{lost: "exit 0"})
    assert result.returncode == 1
    assert "A Ray node has stopped" in result.stderr


def test_a_cancelled_job_is_no_success(tmp_path):
    assert submit(tmp_path, fsl=f"kill $PPID; {LIVES}").returncode == 130
