import re

from tests.infra.files import ROOT, read


def test_it_installs_the_lock_on_the_projects_python():
    dockerfile = read("infra/Dockerfile")
    (python,) = re.findall(r"^FROM python:([\d.]+)", dockerfile, re.MULTILINE)
    assert python == read(".python-version").strip()
    assert set(re.findall(r"uv sync (\S+)", dockerfile)) == {"--frozen"}


def test_the_build_is_sent_just_what_it_copies():
    lines = re.findall(r"^COPY (.+) \S+$", read("infra/Dockerfile"), re.MULTILINE)
    copied = set(" ".join(lines).split())
    patterns = [line for line in read(".dockerignore").splitlines() if not line.startswith("#")]
    assert patterns[0] == "*"
    assert copied == {pattern[1:] for pattern in patterns if pattern.startswith("!")}
    assert all((ROOT / name).exists() for name in copied)
