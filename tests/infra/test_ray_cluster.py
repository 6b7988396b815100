import copy
import json
import re

import pytest
import yaml

from fsl.launch.resources import read_autoscaler_limits
from tests.infra.files import grants, read, run, stack, write_program

pytestmark = pytest.mark.stack


def fill(folder, text, outputs):
    write_program(folder, "aws", 'echo "$OUTPUTS"')
    lines = "\n".join(f"{name}\t{value}" for name, value in outputs.items())
    return run("infra/fill.sh", programs=folder, stdin=text, OUTPUTS=lines)


@pytest.fixture
def config(tmp_path):
    """As the launcher sees it: filled with the stack's outputs, and merged with the defaults."""
    from ray.autoscaler._private.util import prepare_config

    outputs = {name: f"the-{name}" for name in stack()["Outputs"]} | {"Region": "us-east-1"}
    filled = fill(tmp_path, read("ray_cluster.yaml"), outputs)
    assert filled.returncode == 0, filled.stderr
    return prepare_config(yaml.safe_load(filled.stdout))


def test_a_missing_output_is_named_and_nothing_is_written(tmp_path):
    result = fill(tmp_path, "<Region> <Bucket>", {"Region": "us-east-1"})
    assert (result.returncode, result.stdout) == (2, "")
    assert "no output <Bucket>" in result.stderr


def test_ray_and_ec2_accept_it(config):
    import botocore.session
    from botocore.validate import ParamValidator
    from ray.autoscaler._private.util import validate_config

    validate_config(config)
    ec2 = botocore.session.get_session().get_service_model("ec2")
    shape = ec2.operation_model("RunInstances").input_shape
    for kind in config["available_node_types"].values():
        request = kind["node_config"] | {"MinCount": 1, "MaxCount": 1}
        report = ParamValidator().validate(request, shape)
        assert not report.has_errors(), report.generate_report()
        assert request["InstanceType"] in shape.members["InstanceType"].enum


def test_no_unsafe_default_is_left(config):
    assert config["auth_mode"] == "token"
    assert config["provider"]["cache_stopped_nodes"] is False
    assert config["head_setup_commands"] == config["worker_setup_commands"] == []
    head = " ".join(config["head_start_ray_commands"])
    assert re.findall(r"--dashboard-host[= ](\S+)", head) == ["127.0.0.1"]
    for name, profile in {"head": "the-HeadProfile", "gpu": "the-WorkerProfile"}.items():
        node = config["available_node_types"][name]["node_config"]
        assert node["IamInstanceProfile"] == {"Name": profile}
        assert node["SecurityGroupIds"] == ["the-NodeGroup"]
        assert node["ImageId"] == "the-NodeImage"
        assert node["MetadataOptions"]["HttpTokens"] == "required"


def test_jobs_inherit_the_storage_and_the_tracking_server(config):
    assert set(config["docker"]["head_run_options"]) >= {
        "--env=FSL_STORAGE=s3://the-Bucket/state",
        "--env=MLFLOW_TRACKING_URI=the-TrackingUri",
    }


def test_a_job_counts_spot_gpus_that_have_not_started(config, tmp_path):
    gpu = config["available_node_types"]["gpu"]
    assert gpu["min_workers"] == 0
    assert gpu["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    (tmp_path / "on-head.yaml").write_text(json.dumps(config))
    capacity = read_autoscaler_limits(tmp_path / "on-head.yaml")
    assert [(n.count, n.cpus, n.gpus) for n in capacity.nodes] == [(4, 8, 1), (1, 0, 0)]
    assert "--autoscaling-config=" in " ".join(config["head_start_ray_commands"])


@pytest.mark.usefixtures("bucket")
def test_the_head_may_do_in_ec2_just_what_its_autoscaler_does(config, tmp_path, monkeypatch):
    """The server behind `bucket` plays EC2 too. It does not evaluate policies."""
    import boto3
    from ray.autoscaler._private.aws.node_provider import AWSNodeProvider

    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
    ec2 = boto3.client("ec2")
    group = ec2.create_security_group(GroupName="nodes", Description="nodes")["GroupId"]
    boto3.client("iam").create_instance_profile(InstanceProfileName="the-WorkerProfile")
    for kind in config["available_node_types"].values():
        kind["node_config"].update(SecurityGroupIds=[group], ImageId="ami-12345678")
    config = AWSNodeProvider.bootstrap_config(config)
    assert (
        ec2.describe_security_groups(GroupIds=[group])["SecurityGroups"][0]["IpPermissions"] == []
    )

    provider, calls = AWSNodeProvider(config["provider"], config["cluster_name"]), {}

    def record(model, params, **_):
        calls[f"ec2:{model.name}"] = copy.deepcopy(params)

    for resource in (provider.ec2, provider.ec2_fail_fast):
        resource.meta.client.meta.events.register("provide-client-params", record)
    provider.create_node(config["available_node_types"]["gpu"]["node_config"], {}, 1)
    (node,) = provider.non_terminated_nodes({})
    provider.set_node_tags(node, {"ray-node-status": "up-to-date"})
    provider.terminate_nodes([node])

    allowed = [grant for grant in grants("HeadRole") if grant[0].startswith("ec2:")]
    assert set(calls) == {action for action, _, _ in allowed}
    launch = calls["ec2:RunInstances"]
    assert f"key-pair/{launch['KeyName'].partition('_')[0]}*" in str(allowed)
    tags = {tag["Key"]: tag["Value"] for tag in launch["TagSpecifications"][0]["Tags"]}
    demanded = {
        (key.partition("Tag/")[2], value)
        for _, _, condition in allowed
        if condition
        for key, value in condition["StringEquals"].items()
        if "Tag/" in key
    }
    assert demanded and demanded <= tags.items()
