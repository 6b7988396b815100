"""Reading the deployment files, and running the tools that check them."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


class _IgnoringTags(yaml.SafeLoader):
    """`!Ref Bucket` becomes "Bucket"."""


_IgnoringTags.add_multi_constructor(
    "!", lambda _loader, _tag, node: node.value if isinstance(node, yaml.ScalarNode) else None
)


def read(name):
    return (ROOT / name).read_text()


def stack():
    return yaml.load(read("infra/aws.yaml"), _IgnoringTags)


def resources(kind):
    found = {k: v.get("Properties") for k, v in stack()["Resources"].items() if v["Type"] == kind}
    assert found
    return found


def grants(role):
    """(action, resource, condition) for all that a role of the stack may do."""
    own, shared = resources("AWS::IAM::Role")[role], resources("AWS::IAM::ManagedPolicy")
    policies = own.get("Policies", []) + [shared[name] for name in own["ManagedPolicyArns"]]
    return [
        (action, statement["Resource"], statement.get("Condition"))
        for policy in policies
        for statement in policy["PolicyDocument"]["Statement"]
        for action in statement["Action"]
    ]


def locked_versions():
    return {each["name"]: each["version"] for each in tomllib.loads(read("uv.lock"))["package"]}


def write_program(folder, name, body):
    (folder / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
    (folder / name).chmod(0o755)


def run(*command, programs=None, stdin="", **environment):
    """`programs` is a folder of stand-ins, which come first on the PATH."""
    path = f"{programs}{os.pathsep}{PATH}" if programs else PATH
    return subprocess.run(
        command,
        cwd=ROOT,
        env=os.environ | environment | {"PATH": path},
        input=stdin,
        capture_output=True,
        text=True,
        timeout=120,
    )


def assert_passes(*command):
    result = run(*command)
    assert result.returncode == 0, result.stdout + result.stderr
