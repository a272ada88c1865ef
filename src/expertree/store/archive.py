"""The model file: an .npz archive of numbered arrays and one JSON entry that describes them."""

import json
import math
import os
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np

from expertree.io.atomic import replacing
from expertree.limits import check_limit
from expertree.store.migration import from_format_1

FORMAT_VERSION = 2


def write(path: str | os.PathLike[str], kind: str, contents: dict[str, Any]) -> None:
    """Save `contents`, which is JSON data but for its arrays, as a model of this `kind`."""
    entries: dict[str, Any] = {}

    def numbered(array: np.ndarray) -> dict[str, int]:
        entries[str(len(entries))] = array
        return {"array": len(entries) - 1}

    header = {"version": FORMAT_VERSION, "kind": kind, "contents": contents}
    text = np.frombuffer(json.dumps(header, default=numbered).encode(), np.uint8)
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, expertree=text, **entries)


def read[T](path: str | os.PathLike[str], builder_for: Callable[[str], Callable[[Any], T]]) -> T:
    """Open a model file, and hand its contents to the function that builds models of its kind.

    Whatever goes wrong on the way means a bad file, and becomes one ValueError that says so.
    """
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _build(archive, builder_for)
        except zipfile.BadZipFile as error:
            reason = f"it is cut off, damaged or not a model file ({error})"
        except ValueError as error:
            reason = str(error).rstrip(".")
        except Exception as error:
            reason = f"it is damaged ({type(error).__name__}: {error})"
    raise ValueError(f"Cannot load {os.fspath(path)}: {reason}.")


def _build[T](archive: zipfile.ZipFile, builder_for: Callable[[str], Callable[[Any], T]]) -> T:
    if "expertree.npy" not in archive.namelist():
        raise ValueError("it is not an expertree model")
    check_limit("bytes in a model file", sum(entry.file_size for entry in archive.infolist()))
    arrays = {n: _read_array(archive, f"{n}.npy") for n in range(len(archive.namelist()) - 1)}
    header = json.loads(
        _read_array(archive, "expertree.npy").tobytes(),
        object_hook=lambda entry: arrays[entry["array"]] if entry.keys() == {"array"} else entry,
    )
    version, kind, contents = header["version"], header["kind"], header["contents"]
    if version not in (1, FORMAT_VERSION):
        raise ValueError(
            f"it has format version {version!r}, and this release reads up to version "
            f"{FORMAT_VERSION}; upgrade expertree"
        )
    return builder_for(kind)(from_format_1(kind, contents) if version == 1 else contents)


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as entry:
        np.lib.format.read_magic(entry)
        shape, _, dtype = np.lib.format.read_array_header_1_0(entry)
        # NumPy would allocate whatever the header asks for.
        if math.prod(shape) * dtype.itemsize != archive.getinfo(name).file_size - entry.tell():
            raise ValueError(f"its array {name} does not have the size it declares")
        entry.seek(0)
        return np.lib.format.read_array(entry, allow_pickle=False)
