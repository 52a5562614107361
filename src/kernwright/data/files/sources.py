"""From a path or a stream to bytes, and from bytes to text."""

import codecs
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


def read_bytes(source: Source) -> bytes:
    """Read a whole file, stream or "-" for standard input, unpacking it if it is gzipped."""
    if not isinstance(source, str | os.PathLike):
        content = source.read()
        data = content.encode() if isinstance(content, str) else content
    elif os.fspath(source) == "-":
        data = sys.stdin.buffer.read()
    else:
        try:
            data = Path(source).expanduser().read_bytes()
        except OSError as error:
            raise InputError(f"{error.strerror}.") from error
    return _gunzip(data) if data.startswith(b"\x1f\x8b") else data


def check_unpacked_size(unpacked: int, packed: int) -> None:
    """Refuse a compressed file that would fill the memory."""
    if unpacked > (limit := unpacked_limit(packed)):
        raise InputError(
            f"It unpacks to more than {limit // 10**6:,} MB, the limit for a compressed file of its size. "
            "If it really is a table, unpack it or save it as CSV first."
        )


def _gunzip(data: bytes) -> bytes:
    unpacked = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(data)) as stream:
            while chunk := stream.read(_CHUNK):
                check_unpacked_size(unpacked.tell() + len(chunk), len(data))
                unpacked.write(chunk)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"The gzip file is damaged or cut short ({error}).") from error
    return unpacked.getvalue()


def as_utf8(data: bytes) -> bytes:
    """Recode text from one of the encodings that spreadsheets write."""
    # ASCII is its own UTF-8, so only its start is decoded, to see that it is text.
    sample = data[:4096] if data.isascii() else data
    # These encodings are told apart by which of them decodes. Judging how natural the text looks
    # would only reject tables full of symbols, so that judgement is given a single character.
    match = charset_normalizer.from_bytes(
        sample, steps=1, chunk_size=1, threshold=100.0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    text = None
    if match is not None:
        as_given = sample is not data or match.encoding == "utf_8"
        text = data.removeprefix(codecs.BOM_UTF8) if as_given else str(match).encode()
    if text is None or sum(map(text[:4096].count, range(8))) > 2 + min(len(text), 4096) / 100:
        raise InputError(
            "It is not Parquet, a workbook, or text in UTF-8, Windows-1252 or UTF-16 with a byte-order mark. "
            "Save it as CSV in UTF-8."
        )
    return text
