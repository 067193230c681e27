"""Remembering what an encoder returned, since encoding costs far more than choosing or learning."""

import hashlib
import io
import sqlite3
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from kerashyper.runtime.archive import FilePath

MEMORY_BYTES = 1 << 28
TEXTS_A_CALL = 512


def checked_texts(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str | bytes) or not isinstance(texts, Iterable) or getattr(texts, "ndim", 1) != 1:
        raise TypeError(f"`texts` must be a list or a column of strings, even for one text. Received: {texts!r:.80}")
    texts = list(texts)
    for position, text in enumerate(texts):
        if not isinstance(text, str):
            raise TypeError(f"Text {position} is {text!r:.80}, not a string. Use '' for a text that is missing.")
    return texts


class CachedEncoder:
    """Wraps any encoder, so that each text is encoded once. Call it with a list of texts.

    Args:
        encode: A function from a list of texts to an array with one row a text.
        folder: Keeps the features between processes. Without it, only the latest 256 MB are kept, in memory.
        name: Tells this encoder from others in `folder`. Change it whenever the encoder changes.
    """

    def __init__(self, encode: Callable, folder: FilePath | None = None, name: str | None = None) -> None:
        if folder is not None and not name:
            raise ValueError("A cache in a folder needs a `name`, so that it never returns another encoder's features.")
        self._encode = encode
        self._lock = threading.Lock()
        self._recent: OrderedDict[bytes, np.ndarray] = OrderedDict()
        self._path = None if folder is None else Path(folder).expanduser() / f"{_digest(str(name)).hex()[:32]}.sqlite"

    def __call__(self, texts: Iterable[str]) -> np.ndarray:
        texts = checked_texts(texts)
        if not texts:
            return self([""])[:0]
        keys = [_digest(text) for text in texts]
        with self._lock:
            found = {key: self._recent[key] for key in keys if key in self._recent}
            found |= self._read(set(keys) - found.keys())
            # Texts of like length share a call, which spares padding, and an interrupted run keeps its work.
            missing = {key: text for key, text in zip(keys, texts, strict=True) if key not in found}
            order = sorted(missing, key=lambda key: len(missing[key]))
            for start in range(0, len(order), TEXTS_A_CALL):
                part = order[start : start + TEXTS_A_CALL]
                new = dict(zip(part, self._features([missing[key] for key in part]), strict=True))
                self._write(new)
                found |= new
            features = np.stack([found[key] for key in keys])
            for key, row in found.items():
                self._recent[key] = row
                self._recent.move_to_end(key)
            while len(self._recent) * features[0].nbytes > MEMORY_BYTES:
                self._recent.popitem(last=False)
        return features

    def _features(self, texts: list[str]) -> list[np.ndarray]:
        result = self._encode(texts)
        features = np.asarray(result.toarray() if hasattr(result, "toarray") else result, np.float32)
        if features.ndim < 2 or len(features) != len(texts):
            raise ValueError(f"The encoder must return one row a text. For {len(texts)} it returned {features.shape}.")
        if not np.isfinite(features).all():
            raise ValueError("The encoder returned features that are not finite.")
        return [row.copy() for row in features]

    def _read(self, keys: set[bytes]) -> dict[bytes, np.ndarray]:
        if self._path is None or not keys:
            return {}
        with _database(self._path) as database:
            rows = [row for key in keys for row in database.execute("SELECT * FROM features WHERE key = ?", (key,))]
        return {key: np.load(io.BytesIO(blob), allow_pickle=False) for key, blob in rows}

    def _write(self, features: dict[bytes, np.ndarray]) -> None:
        if self._path is None:
            return
        with _database(self._path) as database:
            for key, row in features.items():
                blob = io.BytesIO()
                np.save(blob, row)
                database.execute("INSERT OR REPLACE INTO features VALUES (?, ?)", (key, blob.getvalue()))


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()


@contextmanager
def _database(path: Path) -> Iterator[sqlite3.Connection]:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, array BLOB)")
            yield database
    except sqlite3.DatabaseError as error:
        raise OSError(f"The feature cache {path} cannot be used ({error}). It is safe to delete.") from error
