"""Replacing a file all at once, or not at all."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kernwright.errors import InputError
from kernwright.runtime.signals import orderly_termination

_OWNER_ONLY = 0o600


@contextmanager
def atomic_write(path: str | os.PathLike[str], *, private: bool = False) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and move it onto `path` if the block succeeds.

    Whatever stops the block, an existing file stays whole. A symbolic link is followed, and a replaced file
    keeps its permissions, except that a `private` one is only ever readable by its owner.
    """
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is a folder or a device. Give a file name.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    with orderly_termination():
        yield from _replacing(target, path, private)


def _replacing(target: Path, path: str | os.PathLike[str], private: bool) -> Iterator[Path]:
    temporary = target.with_name(f".{target.name[:40]}.{secrets.token_hex(6)}.part")
    try:
        temporary.touch(_OWNER_ONLY if private or target.exists() else 0o666, exist_ok=False)
        yield temporary
        # Without this, a power cut could leave the new name on data that never reached the disk.
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists() and not private:
            temporary.chmod(stat.S_IMODE(target.stat().st_mode))
        temporary.replace(target)
    except OSError as error:
        # A failed write names no file, or the temporary one.
        if error.errno is None or error.filename not in (None, str(temporary)):
            raise
        raise OSError(error.errno, f"Cannot write {path}: {error.strerror}") from error
    finally:
        temporary.unlink(missing_ok=True)
