"""Files on a disk or in a bucket, behind one interface. Nothing else imports boto3."""

import functools
import io
import os
import shutil
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from fsl.errors import FslError, StorageError, UsageError

_ATTEMPTS = 6
# One request holds at most 5 GB. Larger files go in parts, which needs threads and more requests.
_LARGEST_SINGLE_PUT = 64 * 2**20
_RAY_WORKING_DIRECTORIES = "/runtime_resources/working_dir_files/"


@dataclass(frozen=True)
class Location(ABC):
    """A file or a folder. A written file appears whole or not at all."""

    uri: str

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.uri}/{name}")

    def __str__(self) -> str:
        return self.uri

    @abstractmethod
    def read(self) -> bytes:
        """The file's bytes. Raises FileNotFoundError if there is no such file."""

    @abstractmethod
    def write(self, content: bytes) -> None: ...

    @abstractmethod
    def remove(self) -> None:
        """Delete the file, if it exists."""

    @abstractmethod
    def sizes(self) -> dict[str, int]:
        """The size of each file below this folder, by its relative path."""

    @abstractmethod
    def folders(self) -> list[str]:
        """The names of those just below this one, sorted."""

    def remove_folder(self) -> None:
        for name in self.sizes():
            (self / name).remove()

    def read_if_present(self) -> bytes | None:
        try:
            return self.read()
        except FileNotFoundError:
            return None


def locate(uri: str | os.PathLike[str]) -> Location:
    """A path, made absolute because workers start in other directories, or an s3:// URI."""
    text = os.fspath(uri)
    if text.startswith("s3://"):
        return BucketLocation(text.rstrip("/"))
    if "://" in text:
        raise UsageError(f"{text} is neither a path nor an s3:// URI.")
    return DiskLocation(str(Path(text).expanduser().resolve()))


def locate_output(uri: str | os.PathLike[str]) -> Location:
    """The same, for what must outlive the command."""
    location = locate(uri)
    if _RAY_WORKING_DIRECTORIES in location.uri:
        raise UsageError(
            f"{uri} is in the job's working directory, which Ray deletes afterwards. "
            "Give an s3:// URI, or an absolute path on a shared file system."
        )
    return location


def locate_new(uri: str | os.PathLike[str]) -> Location:
    """The same, for a file that must not be there yet."""
    file = locate_output(uri)
    if file.read_if_present() is not None:
        raise UsageError(f"{file} exists, and nothing is overwritten. Choose another name.")
    return file


class DiskLocation(Location):
    @property
    def path(self) -> Path:
        return Path(self.uri)

    def read(self) -> bytes:
        try:
            return self.path.read_bytes()
        except NotADirectoryError as error:
            raise FileNotFoundError(self.uri) from error

    def write(self, content: bytes) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        partial = self.path.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.path)
        except OSError as error:
            # A full disk's error names no file.
            error.filename = self.uri
            raise
        finally:
            partial.unlink(missing_ok=True)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)

    def remove_folder(self) -> None:
        if self.path.exists():
            shutil.rmtree(self.path)

    def sizes(self) -> dict[str, int]:
        files = (file for file in self.path.rglob("*") if file.is_file())
        return {file.relative_to(self.path).as_posix(): file.stat().st_size for file in files}

    def folders(self) -> list[str]:
        return sorted(folder.name for folder in self.path.glob("*/"))


class BucketLocation(Location):
    def read(self) -> bytes:
        from botocore.exceptions import BotoCoreError
        from urllib3.exceptions import HTTPError

        with self._request() as (client, bucket, key):
            # boto3 retries a request that fails, but not a body that breaks off. Of those faults it
            # leaves some, such as a broken TLS record, as urllib3 raised them.
            for attempt in range(_ATTEMPTS):
                time.sleep(0.1 * (2**attempt - 1))
                body = client.get_object(Bucket=bucket, Key=key)["Body"]
                try:
                    return bytes(body.read())
                except (BotoCoreError, HTTPError, OSError) as error:
                    cause = error
            raise StorageError(f"Cannot reach {self}: its download keeps breaking off. {cause}")

    def write(self, content: bytes) -> None:
        with self._request() as (client, bucket, key):
            if len(content) <= _LARGEST_SINGLE_PUT:
                client.put_object(Bucket=bucket, Key=key, Body=content)
            else:
                client.upload_fileobj(io.BytesIO(content), bucket, key)

    def remove(self) -> None:
        with self._request() as (client, bucket, key):
            client.delete_object(Bucket=bucket, Key=key)

    def sizes(self) -> dict[str, int]:
        with self._request() as (client, bucket, key):
            prefix = f"{key}/" if key else ""
            pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
            objects = (item for page in pages for item in page.get("Contents", []))
            return {item["Key"].removeprefix(prefix): item["Size"] for item in objects}

    def folders(self) -> list[str]:
        with self._request() as (client, bucket, key):
            listing = client.get_paginator("list_objects_v2")
            pages = listing.paginate(Bucket=bucket, Prefix=f"{key}/".lstrip("/"), Delimiter="/")
            found = (item["Prefix"] for page in pages for item in page.get("CommonPrefixes", []))
            return sorted(prefix.split("/")[-2] for prefix in found)

    @contextmanager
    def _request(self) -> Iterator[tuple[Any, str, str]]:
        from botocore.exceptions import BotoCoreError, ClientError

        bucket, _, key = self.uri.removeprefix("s3://").partition("/")
        try:
            yield _s3_client(), bucket, key
        except ClientError as error:
            code = error.response["Error"]["Code"]
            if code == "NoSuchKey":
                raise FileNotFoundError(self.uri) from error
            if code == "NoSuchBucket":
                raise StorageError(
                    f"The bucket {bucket} does not exist. Create it first."
                ) from error
            if error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500:
                raise FslError(f"S3 keeps failing for {self}: {error}. Try again later.") from error
            raise StorageError(f"S3 refused {self}: {error}. Check your permissions.") from error
        except BotoCoreError as error:
            raise StorageError(
                f"Cannot reach {self}: {error}. Check your AWS credentials and AWS_ENDPOINT_URL."
            ) from error


@functools.cache
def _s3_client() -> Any:
    import boto3
    from botocore.config import Config

    retries = {"mode": "standard", "total_max_attempts": _ATTEMPTS}
    return boto3.Session().client("s3", config=Config(retries=retries))
