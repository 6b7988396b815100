"""The tar files that shards are: plain files with short ASCII names, byte for byte as webdataset's.

tarfile's work on each header takes as long as decoding a small image, and a sample has three.
"""

import tarfile
from collections.abc import Iterable, Iterator

_NAME, _SIZE, _CHECKSUM = slice(0, 100), slice(124, 135), slice(148, 154)


def _blank_header() -> bytes:
    member = tarfile.TarInfo("")
    member.mode, member.uname, member.gname = 0o444, "bigdata", "bigdata"
    return member.tobuf(tarfile.USTAR_FORMAT)


_BLANK = _blank_header()
_SUM_OF_FIXED_BYTES = int(_BLANK[_CHECKSUM], 8) - sum(_BLANK[_SIZE])


def join_files(files: Iterable[tuple[str, bytes]]) -> bytes:
    archive = bytearray()
    for name, content in files:
        header, encoded, size = bytearray(_BLANK), name.encode(), b"%011o" % len(content)
        header[: len(encoded)], header[_SIZE] = encoded, size
        header[_CHECKSUM] = b"%06o" % (_SUM_OF_FIXED_BYTES + sum(encoded) + sum(size))
        archive += header + content + bytes(-len(content) % tarfile.BLOCKSIZE)
    archive += bytes(2 * tarfile.BLOCKSIZE)
    return bytes(archive + bytes(-len(archive) % tarfile.RECORDSIZE))


def split_files(archive: bytes) -> Iterator[tuple[str, bytes]]:
    """It checks nothing, so verify the archive's checksum first."""
    start = 0
    while name := (header := archive[start : start + tarfile.BLOCKSIZE])[_NAME].rstrip(b"\0"):
        start, size = start + tarfile.BLOCKSIZE, int(header[_SIZE], 8)
        yield name.decode(), archive[start : start + size]
        start += size + -size % tarfile.BLOCKSIZE
