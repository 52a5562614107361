"""Vectorizers, here called readers: from a column's payloads (texts or vectors, as bytes) to a matrix."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from kernwright.data.columns.payloads import Payload, look_up

Matrix = Any  # A NumPy array or a sparse one.


@dataclass(frozen=True, eq=False)
class Reader:
    """Gives each payload of one column a vector, of about unit length."""

    def __call__(self, keys: np.ndarray) -> Matrix:
        """A row for each payload's key. A missing value gets zeros."""
        return self.stack(self.readings(look_up(keys)))

    def readings(self, payloads: list[Payload]) -> list[bytes]:
        """What `stack` takes for each payload: by default, its own bytes."""
        return [each.content for each in payloads]

    def stack(self, readings: list[bytes]) -> Matrix:
        """The readings as the rows of a matrix."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # Without the caches.


@dataclass(frozen=True, eq=False)
class TextReader(Reader):
    """A reader that caches each distinct text's vector, since computing it is expensive."""

    def read(self, texts: list[str]) -> list[bytes]:
        """Each text's vector, as bytes."""
        raise NotImplementedError

    @cached_property
    def known(self) -> WeakKeyDictionary[Payload, bytes]:
        """The cached vectors. Each is freed with its text."""
        return WeakKeyDictionary()

    def readings(self, payloads: list[Payload]) -> list[bytes]:
        known = self.known
        if new := [each for each in dict.fromkeys(payloads) if each.content and each not in known]:
            known.update(zip(new, self.read([each.content.decode() for each in new]), strict=True))
        return [known.get(each, b"") for each in payloads]
