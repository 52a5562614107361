"""From a path or a stream to bytes, and from bytes to text."""

import gzip
import io
import os
import sys
import zlib
from pathlib import Path
from typing import IO, Any

import charset_normalizer

from kernwright.data.limits import unpacked_limit
from kernwright.errors import InputError

Source = str | os.PathLike[str] | IO[Any]
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]
_CHUNK = 2**24


def source_name(source: Source) -> str:
    """What to call the source in a message."""
    if isinstance(source, str | os.PathLike):
        return "standard input" if os.fspath(source) == "-" else os.fspath(source)
    return str(getattr(source, "name", "the stream"))


def open_source(source: Source) -> IO[bytes]:
    """A seekable stream of a file, an open file or "-" for standard input, unpacked if it is gzipped."""
    stream: IO[bytes]
    if not isinstance(source, str | os.PathLike) or os.fspath(source) == "-":
        content = (sys.stdin.buffer if isinstance(source, str | os.PathLike) else source).read()
        stream = io.BytesIO(content.encode() if isinstance(content, str) else content)
    else:
        try:
            path = Path(source).expanduser()
            stream = path.open("rb", buffering=0) if path.is_file() else io.BytesIO(path.read_bytes())
        except OSError as error:
            raise InputError(f"{error.strerror}.") from error
    gzipped, size = stream.read(2) == b"\x1f\x8b", stream.seek(0, io.SEEK_END)
    stream.seek(0)
    return _gunzip(stream, size) if gzipped else stream


def check_unpacked_size(unpacked: int, packed: int) -> None:
    """Refuse a compressed file that would fill the memory."""
    if unpacked > (limit := unpacked_limit(packed)):
        raise InputError(
            f"It unpacks to more than {limit // 10**6:,} MB, the limit for a compressed file of its size. "
            "If it really is a table, unpack it or save it as CSV first."
        )


def _gunzip(packed: IO[bytes], size: int) -> IO[bytes]:
    unpacked = io.BytesIO()
    try:
        with packed, gzip.open(packed) as stream:
            while chunk := stream.read(_CHUNK):
                check_unpacked_size(unpacked.tell() + len(chunk), size)
                unpacked.write(chunk)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"The gzip file is damaged or cut short ({error}).") from error
    unpacked.seek(0)
    return unpacked


def as_utf8(data: bytes) -> bytes:
    """Recode text from one of the encodings that spreadsheets write."""
    sample = data[:4096] if data.isascii() else data  # Decoding it all would slow a large file by a third.
    # These encodings are told apart by which of them decodes. Judging how natural the text looks
    # would only reject tables full of symbols, so that judgement is given a single character.
    match = charset_normalizer.from_bytes(
        sample, steps=1, chunk_size=1, threshold=100.0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None or str(match).count("\0", 0, 4096) > 2 + min(len(data), 4096) / 100:
        raise InputError(
            "It is not Parquet, a workbook, or text in UTF-8, Windows-1252 or UTF-16 with a byte-order mark. "
            "Save it as CSV in UTF-8."
        )
    return (
        data if sample is not data or (match.encoding == "utf_8" and not match.bom) else str(match).encode()
    )
