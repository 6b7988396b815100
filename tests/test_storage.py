import os
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fsl import storage
from fsl.errors import FslError, UsageError
from fsl.storage import locate, locate_output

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
    assert folder.folders() == ["a"] and (folder / "none").folders() == []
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


@pytest.fixture
def faults(bucket, monkeypatch):
    """Put a proxy before the bucket, which spoils its next answers in the ways listed."""
    (locate(bucket) / "faulty").write(bytes(range(256)) * 1000)
    coming, origin = [], os.environ["AWS_ENDPOINT_URL"]

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            fault = coming.pop(0) if coming else None
            request = urllib.request.Request(origin + self.path, headers=dict(self.headers))
            with urllib.request.urlopen(request) as answer:
                code = {503: b"SlowDown", 403: b"AccessDenied"}.get(fault)
                body = b"<Error><Code>%b</Code></Error>" % code if code else answer.read()
            self.send_response(fault if code else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr("time.sleep", lambda _: None)
        storage._s3_client.cache_clear()
        yield coming
        storage._s3_client.cache_clear()
        server.shutdown()


def test_answers_that_are_cut_short_or_503_are_asked_for_again(bucket, faults):
    faults += [503, "cut", 503, 503, "cut"]
    assert (locate(bucket) / "faulty").read() == bytes(range(256)) * 1000
    assert not faults
    faults += ["cut", 503]
    assert locate(bucket).sizes()["faulty"] == 256_000


@pytest.mark.parametrize("fault", [503, 403, "cut"])
def test_a_lasting_fault_is_an_error_and_never_a_missing_file(bucket, faults, fault):
    faults += [fault] * 100
    with pytest.raises(FslError, match="images/faulty"):
        (locate(bucket) / "faulty").read_if_present()


def test_a_tls_error_in_mid_stream_is_asked_for_again(bucket, faults, monkeypatch):
    from urllib3.exceptions import SSLError
    from urllib3.response import HTTPResponse

    read, errors = HTTPResponse.read, [SSLError("bad record mac")] * 2

    def failing(self, *arguments, **options):
        if errors:
            raise errors.pop()
        return read(self, *arguments, **options)

    monkeypatch.setattr(HTTPResponse, "read", failing)
    assert (locate(bucket) / "faulty").read() == bytes(range(256)) * 1000 and not errors


def test_a_large_file_goes_in_parts(bucket, monkeypatch):
    monkeypatch.setattr(storage, "_LARGEST_SINGLE_PUT", 2**20)
    (file := locate(bucket) / "large").write(content := bytes(range(256)) * 40_000)
    assert file.read() == content
    assert storage._s3_client().head_object(Bucket="images", Key="large")["ETag"].endswith('-2"')


def test_workers_get_the_drivers_settings_for_s3_and_not_its_keys(monkeypatch):
    from fsl.launch.storage_check import StorageCheck

    settings = {"AWS_CA_BUNDLE": __file__, "AWS_REQUEST_CHECKSUM_CALCULATION": "when_required"}
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    reach = StorageCheck.of([], {})
    monkeypatch.setattr(os, "environ", {})
    reach.enter()
    assert settings.items() <= os.environ.items() and "AWS_SECRET_ACCESS_KEY" not in os.environ


def test_a_listing_of_over_a_thousand_objects_is_whole(bucket):
    from moto.s3.models import s3_backends

    names = {f"{number}.tar" for number in range(1003)}
    for name in names:
        s3_backends["123456789012"]["aws"].put_object("images", f"many/{name}", b"x")
    assert (locate(bucket) / "many").sizes() == dict.fromkeys(names, 1)


def test_results_may_not_go_into_a_ray_jobs_working_directory(tmp_path, monkeypatch):
    (folder := tmp_path / "runtime_resources/working_dir_files/_ray_pkg_1").mkdir(parents=True)
    monkeypatch.chdir(folder)
    with pytest.raises(UsageError, match="Ray deletes"):
        locate_output("results")
    assert locate_output(tmp_path) == locate(tmp_path)
