import re
import sys
import tomllib

import pytest

from tests.infra.files import ROOT, assert_passes, read


@pytest.mark.skipif(sys.platform != "linux", reason="hadolint is installed only on Linux")
def test_hadolint_accepts_it():
    assert_passes("hadolint", "infra/Dockerfile")


def test_it_installs_the_lock_on_the_oldest_supported_python():
    dockerfile = read("infra/Dockerfile")
    (python,) = re.findall(r"^FROM python:([\d.]+)", dockerfile, re.MULTILINE)
    assert tomllib.loads(read("uv.lock"))["requires-python"] == f">={python}"
    assert set(re.findall(r"uv sync (\S+)", dockerfile)) == {"--frozen"}


def test_the_build_is_sent_just_what_it_copies():
    lines = re.findall(r"^COPY (.+) \S+$", read("infra/Dockerfile"), re.MULTILINE)
    copied = set(" ".join(lines).split())
    patterns = [line for line in read(".dockerignore").splitlines() if not line.startswith("#")]
    assert patterns[0] == "*"
    assert copied == {pattern[1:] for pattern in patterns if pattern.startswith("!")}
    assert all((ROOT / name).exists() for name in copied)
