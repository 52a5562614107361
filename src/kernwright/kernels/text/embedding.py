"""The kernel on what texts mean, by a sentence-transformers model."""

import hashlib
import os
import threading
from collections import defaultdict
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast
from weakref import WeakKeyDictionary

from kernwright.data.columns.kinds import Feature
from kernwright.data.columns.payloads import NUMBER, Payload
from kernwright.errors import InputError
from kernwright.kernels.base import Tags
from kernwright.kernels.text.joined import Joined
from kernwright.kernels.text.readers import DenseReader, Matrix, Reader, TextReader
from kernwright.runtime.records import record

# Shared by every fold and every fit, so that a text is embedded once.
_known: defaultdict[tuple[str, str], WeakKeyDictionary[Payload, bytes]] = defaultdict(WeakKeyDictionary)
_loaded: dict[tuple[str, str], Any] = {}
_busy = threading.RLock()


@record("sentence_reader")
@dataclass(frozen=True, eq=False)
class SentenceReader(TextReader):
    """A text's embedding, centred. It never downloads."""

    model: str
    revision: str  # A commit of the hub, or the SHA-256 of a folder's weights.
    scaling: DenseReader

    @property
    def known(self) -> WeakKeyDictionary[Payload, bytes]:
        return _known[self.model, self.revision]

    def readings(self, payloads: list[Payload]) -> list[bytes]:
        with _busy:  # Folds run side by side, and would embed the same texts.
            return super().readings(payloads)

    def read(self, texts: list[str]) -> list[bytes]:
        encoder = _encoder(self.model, self.revision, download=False)
        vectors = encoder.encode(texts, normalize_embeddings=True, show_progress_bar=False)
        return [vector.astype(NUMBER).tobytes() for vector in vectors]

    def stack(self, readings: list[bytes]) -> Matrix:
        return self.scaling.stack(readings)


class Embedding(Joined, name="embedding"):
    """Compares texts by their meaning, together with the other columns. It needs the extra [text].

    `Joined` has the formula. A fit downloads the model if it must; a fitted kernel never does. No code that
    comes with a model is run, and its weights must be safetensors.

    Parameters
    ----------
    model : str or path
        A sentence-transformers model: its name on the Hugging Face hub, or a folder.
    revision : str, optional
        The hub's branch, tag or commit. The fitted kernel records the commit.
    products : bool, optional
        False leaves only the sum, whose cost is linear in the rows. Left out, it is true up to 12,000 rows.
    """

    tags = Tags(reads=("words",))

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        *,
        revision: str | None = None,
        products: bool | None = None,
    ) -> None:
        super().__init__()
        self.model = os.fspath(model) if isinstance(model, os.PathLike) else model
        self.revision = revision
        self.products = products

    def reader(self, feature: Feature, payloads: list[Payload]) -> Reader:
        if not isinstance(self.model, str):
            raise InputError(
                "Embedding needs the name or the folder of a model, as in "
                "Embedding(model='sentence-transformers/all-MiniLM-L6-v2')."
            )
        with _busy:
            reader = SentenceReader(*_pinned(self.model, self.revision), DenseReader.fit([]))
        return replace(reader, scaling=DenseReader.fit(reader.readings(payloads)))

    def remark(self) -> str:
        readers = cast(list[SentenceReader], self.readers_)
        return "; ".join([super().remark(), *{f"{it.model} at {it.revision[:7]}" for it in readers}])


def _require_extra() -> None:
    if find_spec("sentence_transformers") is None:
        raise InputError("Embedding needs the extra [text]. Run: pip install sentence-transformers")


def _pinned(model: str, revision: str | None) -> tuple[str, str]:
    """The model's location and exact revision, after downloading it if need be."""
    _require_extra()
    if (folder := Path(model).expanduser()).is_dir():
        return str(folder.resolve()), _digest(folder)
    from huggingface_hub import hf_hub_download

    name = model if "/" in model else f"sentence-transformers/{model}"
    try:
        commit = Path(hf_hub_download(name, "config.json", revision=revision)).parent.name
    except (OSError, ValueError) as fault:
        raise InputError(f"The model {model!r} is no folder, and the hub did not give it: {fault}") from fault
    _encoder(name, commit, download=True)
    return name, commit


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*.safetensors")):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _encoder(model: str, revision: str, *, download: bool) -> Any:
    if (model, revision) in _loaded:
        return _loaded[model, revision]
    _require_extra()
    from sentence_transformers import SentenceTransformer

    folder = Path(model)
    if folder.is_absolute() and (not folder.is_dir() or _digest(folder) != revision):
        raise InputError(f"The folder {model} no longer holds the embedding model that this was fitted with.")
    try:
        encoder = SentenceTransformer(
            model,
            device="cpu",
            revision=None if folder.is_absolute() else revision,
            local_files_only=not download,
            trust_remote_code=False,
            model_kwargs={"use_safetensors": True},
        )
    except (OSError, ValueError) as fault:
        fetch = f"To fetch it, run: hf download {model} --revision {revision}"
        cure = str(fault) if download or folder.is_absolute() else fetch
        raise InputError(f"The embedding model {model} cannot be loaded from this machine. {cure}") from fault
    return _loaded.setdefault((model, revision), encoder)
