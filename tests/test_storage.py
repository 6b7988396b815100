import pytest

from fsl.errors import UsageError
from fsl.storage import locate

pytestmark = pytest.mark.stack


@pytest.fixture(params=["disk", "bucket"])
def folder(request, tmp_path):
    if request.param == "disk":
        return locate(tmp_path / "folder")
    return locate(f"{request.getfixturevalue('bucket')}/{tmp_path.name}/")


def test_disk_and_bucket_behave_alike(folder):
    assert folder.sizes() == {}
    assert (folder / "a/b #1.bin").read_if_present() is None
    (folder / "a/b #1.bin").write(b"old")
    (folder / "a/b #1.bin").write(b"newer")
    (folder / "ab").write(b"x")
    assert (folder / "a/b #1.bin").read() == b"newer"
    assert (folder / "a").sizes() == {"b #1.bin": 5}
    for _ in range(2):
        (folder / "ab").remove()
    assert folder.sizes() == {"a/b #1.bin": 5}


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    file = locate(tmp_path / "folder/checkpoint")
    file.write(b"good")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        file.write(b"better")
    assert locate(tmp_path / "folder").sizes() == {"checkpoint": 4}


def test_a_missing_bucket_is_named(bucket):
    with pytest.raises(UsageError, match="bucket absent does not exist"):
        locate("s3://absent/data/manifest.json").read_if_present()
