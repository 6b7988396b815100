import shlex

import pytest
import yaml

from fsl.launch.resources import declared_capacity, read_autoscaler_limits
from tests.infra.files import ROOT, locked_versions, read

JOB = yaml.safe_load(read("infra/rayjob.yaml"))
CLUSTER = JOB["spec"]["rayClusterSpec"]


@pytest.mark.stack
@pytest.mark.parametrize("group", [CLUSTER["headGroupSpec"], *CLUSTER["workerGroupSpecs"]])
def test_kubernetes_accepts_the_pods(group):
    from kubernetes_validate import validate

    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "fsl"}, **group["template"]}
    validate(pod, "1.32", strict=True)


def test_it_runs_a_job_of_ours_on_the_locked_ray_behind_a_token():
    script = shlex.split(JOB["spec"]["entrypoint"])[1]
    assert (ROOT / script.removeprefix("/opt/fsl/")).is_file()
    assert CLUSTER["rayVersion"] == locked_versions()["ray"]
    assert CLUSTER["authOptions"] == {"mode": "token"}


@pytest.mark.stack
def test_the_job_is_told_the_autoscalers_limits(tmp_path, monkeypatch):
    from ray.autoscaler._private.kuberay.autoscaling_config import (
        _derive_autoscaling_config_from_ray_cr,
    )

    config = _derive_autoscaling_config_from_ray_cr({"metadata": JOB["metadata"], "spec": CLUSTER})
    (tmp_path / "derived.yaml").write_text(yaml.safe_dump(config))
    training = [n for n in read_autoscaler_limits(tmp_path / "derived.yaml").nodes if n.cpus]
    for variable in CLUSTER["headGroupSpec"]["template"]["spec"]["containers"][0]["env"]:
        monkeypatch.setenv(variable["name"], variable["value"])
    assert declared_capacity("unused").nodes == training
