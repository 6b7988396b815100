"""A PNG or JPEG without the metadata at which a decoder gives up on a sound picture."""

import struct
import zlib

PNG, JPEG = b"\x89PNG\r\n\x1a\n", b"\xff\xd8"

_OF_THE_PICTURE = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_OF_THE_VIEW = (b"eXIf", b"iCCP")
# A JPEG's segments APP1 and APP2 hold its orientation and profile, and APP14 its colour model.
_APP1, _APP2, _APP14, _COMMENT, _SCAN = 0xE1, 0xE2, 0xEE, 0xFE, 0xDA


def without_metadata(content: bytes, kept: int) -> bytes:
    """With `kept` at 2 the orientation and the colour profile stay, and at 1 the orientation."""
    if content.startswith(PNG):
        return _png(content, _OF_THE_VIEW[:kept])
    return _jpeg(content, (_APP1, _APP2)[:kept]) if content.startswith(JPEG) else content


def _png(content: bytes, kept: tuple[bytes, ...]) -> bytes:
    parts, start = [PNG], len(PNG)
    while start + 12 <= len(content):
        size, kind = struct.unpack_from(">I4s", content, start)
        chunk = content[start : (start := start + 12 + size)]
        is_sound = kind in kept and zlib.crc32(chunk[4:-4]).to_bytes(4) == chunk[-4:]
        if kind in _OF_THE_PICTURE or is_sound:
            parts.append(chunk)
    return b"".join(parts)


def _jpeg(content: bytes, kept: tuple[int, ...]) -> bytes:
    parts, start = [JPEG], len(JPEG)
    while start + 4 <= len(content) and content[start] == 0xFF and content[start + 1] != _SCAN:
        kind, size = struct.unpack_from(">BH", content, start + 1)
        segment = content[start : (start := start + 2 + size)]
        is_metadata = kind >> 4 == 0xE or kind == _COMMENT
        if not is_metadata or kind in (_APP14, *kept):
            parts.append(segment)
    return b"".join([*parts, content[start:]])
