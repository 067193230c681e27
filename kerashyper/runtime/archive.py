"""The `.kh` container: an uncompressed zip of a JSON manifest and `.npy` arrays. See docs/file-format.md."""

import hashlib
import json
import math
import os
import threading
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import psutil
from numpy.lib import format as npy

from kerashyper import backend, release

FORMAT = "kerashyper"
VERSION = 9
MANIFEST = "manifest.json"
DIGEST = "manifest.sha256"
CHUNK_BYTES = 1 << 22
SECONDS_TO_REPLACE = 30.0 if os.name == "nt" else 0.0
FilePath = str | os.PathLike[str]
Arrays = dict[str, np.ndarray]
Groups = dict[str, Arrays]
Json = dict[str, Any]


def flatten(groups: Groups) -> Arrays:
    return {f"{group}/{name}": array for group, arrays in groups.items() for name, array in arrays.items()}


def write_archive(file: IO[bytes], content: Json, groups: Groups) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in flatten(groups).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array_header_1_0(member, npy.header_data_from_array_1_0(array))
                for chunk in _chunks(array):
                    member.write(chunk)
        checksums = {member.filename: member.CRC for member in archive.infolist()}
        written_by = {"kerashyper": release.VERSION, backend.NAME: backend.VERSION}
        heading = {"format": FORMAT, "version": VERSION, "checksums": checksums, "written_by": written_by}
        manifest = json.dumps(heading | content, default=_plain).encode()
        archive.writestr(zipfile.ZipInfo(MANIFEST), manifest)
        archive.writestr(zipfile.ZipInfo(DIGEST), hashlib.sha256(manifest).hexdigest())


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"Only JSON values and NumPy's can be saved, as in `metadata_`. Received: {value!r:.200}")


def _chunks(array: np.ndarray) -> Iterator[memoryview]:
    """Views of a contiguous array's bytes, so that neither saving nor loading copies the replay."""
    data = array.reshape(-1).view(np.uint8)
    for start in range(0, len(data), CHUNK_BYTES):
        yield data[start : start + CHUNK_BYTES].data


@contextmanager
def replacing(path: FilePath) -> Iterator[IO[bytes]]:
    """Write a file that takes `path`'s place only once it is whole and on the disk."""
    path = Path(path).expanduser().resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(path)
    partial = _partial(path)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _replace(new: Path, old: Path) -> None:
    """Windows refuses while the old file is open, as it is for a moment in a service that loads it."""
    deadline = time.monotonic() + SECONDS_TO_REPLACE
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            new.replace(old)
            return
        time.sleep(0.05)
    new.replace(old)


def check_writable(path: FilePath) -> None:
    """Raise what `replacing` would for a wrong path. It writes no byte, so a full disk passes."""
    path = Path(path).expanduser().resolve()
    if path.is_dir():
        raise IsADirectoryError(f"The path must name a file, but {path} is a folder.")
    path.parent.mkdir(parents=True, exist_ok=True)
    # Under this name, the next save removes what a kill between these two lines leaves.
    _partial(path).touch()
    _partial(path).unlink()


def _partial(path: Path) -> Path:
    thread = "" if threading.current_thread() is threading.main_thread() else f"-{threading.get_ident()}"
    return path.with_name(f"{path.name}.{os.getpid()}{thread}.partial")


def _remove_abandoned(path: Path) -> None:
    """Remove what killed processes left half-written."""
    for partial in path.parent.glob("*.partial"):
        name, _, writer = partial.stem.rpartition(".")
        process = writer.partition("-")[0]
        if name == path.name and process.isdecimal() and not psutil.pid_exists(int(process)):
            partial.unlink(missing_ok=True)


class Reader:
    """Reads an archive. It never allocates more than the file holds.

    Attributes:
        migrated: Groups that a migration has put in the place of the file's.
        absent: Arrays that the file predates. `read_into` leaves them as they were built.
    """

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.migrated: Groups = {}
        self.absent: set[str] = set()
        if MANIFEST not in archive.namelist():
            raise ValueError("it is a zip file, but not a kerashyper agent")
        for member in archive.infolist():
            if member.compress_type != zipfile.ZIP_STORED or member.file_size != member.compress_size:
                raise ValueError(
                    f"{member.filename} is compressed (it unpacks to {member.file_size:,} bytes), and kerashyper "
                    "neither writes nor unpacks compressed members"
                )
        text = archive.read(MANIFEST)
        self.manifest = json.loads(text)
        if not isinstance(self.manifest, dict) or self.manifest.get("format") != FORMAT:
            raise ValueError("it is not a kerashyper agent")
        if self.manifest["version"] > VERSION:
            raise ValueError(
                f"it has format version {self.manifest['version']}, which is newer than version {VERSION} that "
                "this release reads. Upgrade kerashyper"
            )
        checksums = {member.filename: member.CRC for member in archive.infolist() if member.filename.endswith(".npy")}
        digest = hashlib.sha256(text).hexdigest().encode()
        if archive.read(DIGEST) != digest or checksums != self.manifest["checksums"]:
            raise ValueError("it has been altered: a checksum does not match")

    def names(self, group: str) -> list[str]:
        if group in self.migrated:
            return list(self.migrated[group])
        members = (name.removesuffix(".npy") for name in self._archive.namelist())
        return [name.removeprefix(f"{group}/") for name in members if name.startswith(f"{group}/")]

    def read(self, name: str, into: np.ndarray | None = None) -> np.ndarray:
        group, _, own_name = name.partition("/")
        if group in self.migrated:
            found = self.migrated[group][own_name]
            if into is not None:
                _fitting(name, found.shape, found.dtype, into)[...] = found
            return found if into is None else into
        with self._archive.open(f"{name}.npy") as member:
            npy.read_magic(member)
            shape, fortran_order, dtype = npy.read_array_header_1_0(member)
            if (
                dtype.hasobject
                or fortran_order
                or math.prod(shape) * dtype.itemsize > self._archive.getinfo(member.name).file_size
            ):
                raise ValueError(f"{name} is not the plain array that its header describes")
            array = np.empty(shape, dtype) if into is None else _fitting(name, shape, dtype, into)
            for chunk in _chunks(array):
                chunk[:] = member.read(len(chunk))
            # zipfile checks a member's CRC when it reaches the end.
            if member.read(1):
                raise ValueError(f"{name} is longer than its shape")
        return array

    def read_group(self, group: str) -> Arrays:
        return {name: self.read(f"{group}/{name}") for name in self.names(group)}

    def read_into(self, group: str, arrays: Arrays) -> Arrays:
        """Fill and return `arrays`, which must be just those that the group holds."""
        wanted = {name: array for name, array in arrays.items() if f"{group}/{name}" not in self.absent}
        if odd := sorted(set(self.names(group)) ^ set(wanted)):
            raise ValueError(f"{group}/{odd[0]} is {'missing' if odd[0] in arrays else 'left over'}")
        for name, array in wanted.items():
            self.read(f"{group}/{name}", array)
        return arrays


def _fitting(name: str, shape: tuple[int, ...], dtype: np.dtype, array: np.ndarray) -> np.ndarray:
    if (shape, dtype) != (array.shape, array.dtype):
        raise ValueError(f"{name} is {dtype} {shape}, where {array.dtype} {array.shape} is needed")
    return array


@contextmanager
def reading(file: IO[bytes], name: str) -> Iterator[Reader]:
    """Open an archive, and turn whatever is wrong with its content into one kind of error."""
    try:
        with zipfile.ZipFile(file) as archive:
            yield Reader(archive)
    except (zipfile.BadZipFile, EOFError, OSError, NotImplementedError) as error:
        raise ValueError(
            f"Cannot load {name}: it is cut short, damaged, or not a kerashyper agent ({error})."
        ) from error
    except ValueError as error:
        raise ValueError(f"Cannot load {name}: {str(error).rstrip('.')}.") from error
    except Exception as error:  # The parsers of JSON, zip and NumPy's headers each have errors of their own.
        raise ValueError(f"Cannot load {name}: its content is damaged ({type(error).__name__}: {error}).") from error
