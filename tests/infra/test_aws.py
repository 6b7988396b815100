import re

import pytest

from tests.infra.files import assert_passes, grants, locked_versions, read, resources, stack


@pytest.mark.stack
def test_cfn_lint_accepts_it():
    assert_passes("cfn-lint", "--include-checks=I", "--template=infra/aws.yaml")


def test_ports_are_open_only_to_the_stacks_own_groups():
    rules = [
        (rule["GroupId"].removesuffix(".GroupId"), rule)
        for rule in resources("AWS::EC2::SecurityGroupIngress").values()
    ]
    for name, group in resources("AWS::EC2::SecurityGroup").items():
        rules += [(name, rule) for rule in group.get("SecurityGroupIngress", [])]
    assert {(name, rule.get("SourceSecurityGroupId")) for name, rule in rules} == {
        ("NodeGroup", "NodeGroup.GroupId"),
        ("MlflowGroup", "NodeGroup.GroupId"),
        ("DatabaseGroup", "MlflowGroup.GroupId"),
    }
    assert resources("AWS::EC2::Instance")["MlflowServer"]["SecurityGroupIds"] == [
        "MlflowGroup.GroupId"
    ]
    assert resources("AWS::RDS::DBInstance")["Database"]["PubliclyAccessible"] is False


@pytest.mark.parametrize(
    ("role", "folders", "services"),
    [
        ("WorkerRole", {"state"}, {"s3", "ecr"}),
        ("HeadRole", {"state", "data"}, {"s3", "ecr", "ec2", "iam", "ssm", "ssmmessages"}),
        ("MlflowRole", {"mlflow"}, {"s3", "secretsmanager", "ssm", "ssmmessages"}),
    ],
)
def test_a_role_reaches_only_its_own_folders_and_services(role, folders, services):
    allowed = grants(role)
    assert not [action for action, _, _ in allowed if "*" in action]
    assert {action.partition(":")[0] for action, _, _ in allowed} == services
    written = {on for action, on, _ in allowed if action in ("s3:PutObject", "s3:DeleteObject")}
    assert written == {f"${{Bucket.Arn}}/{folder}/*" for folder in folders}


def test_the_head_hands_out_only_the_workers_role():
    assert [on for action, on, _ in grants("HeadRole") if action == "iam:PassRole"] == [
        "WorkerRole.Arn"
    ]


def test_results_outlive_the_stack():
    policies = [stack()["Resources"][name]["DeletionPolicy"] for name in ("Bucket", "Database")]
    assert policies == ["RetainExceptOnCreate", "Snapshot"]


def test_the_server_has_the_locked_versions():
    pinned = dict(re.findall(r"([\w-]+)==([\d.]+)", read("infra/aws.yaml")))
    del pinned["psycopg2-binary"]
    assert "mlflow" in pinned
    assert pinned.items() <= locked_versions().items()
