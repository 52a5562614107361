"""Replacing a file all at once, or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kernwright.errors import InputError
from kernwright.runtime.signals import orderly_termination


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and move it onto `path` if the block succeeds.

    Whatever stops the block, an existing file stays whole. A symbolic link is followed, and a
    replaced file keeps its permissions.
    """
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is a folder or a device. Give a file name.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    with orderly_termination():
        yield from _replacing(target, path)


def _replacing(target: Path, path: str | os.PathLike[str]) -> Iterator[Path]:
    temporary = target.with_name(f".{target.name[:40]}.{secrets.token_hex(6)}.part")
    try:
        temporary.touch(exist_ok=False)
        # Some writers recreate the file as private, so note the mode that a new file gets.
        mode = temporary.stat().st_mode
        yield temporary
        # Without this, a power cut could leave the new name on data that never reached the disk.
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        else:
            temporary.chmod(mode)
        temporary.replace(target)
    except OSError as error:
        # A failed write names no file, or the temporary one.
        if error.errno is None or error.filename not in (None, str(temporary)):
            raise
        raise OSError(error.errno, f"Cannot write {path}: {error.strerror}") from error
    finally:
        temporary.unlink(missing_ok=True)
