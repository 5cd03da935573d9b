"""The arrays of a `.npz` file. Nothing is ever unpickled."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath

from tensorkiln.data.values import DataError, as_declared, read_array
from tensorkiln.frontends.archives import DAMAGE, Allowance
from tensorkiln.ir.attributes import Array
from tensorkiln.ir.types import Type
from tensorkiln.triage.cases.ports import Place, Ports, Saved, Side, side_of


def read_npz(name: PurePosixPath, path: Path, ports: Ports, stem: str, within: Side | None) -> Iterator[Saved | str]:
    """Each array with its place, or else its name. `stem` is the file's, without that of the model."""
    arrays = read_arrays(name, path)
    if not arrays:
        yield str(name)
    for key, array in arrays.items():
        source, place = f"{name}[{key}]", ports.place_of(key, side_of(stem) or within)
        if len(arrays) == 1 and (place is None or key == "arr_0"):
            place = ports.place_of(stem, within) or place
        if place is None:
            yield source
        elif key.lower() in ("inputs", "outputs") and place.port is None and _is_stacked(array, ports, place.side):
            for number in range(len(array)):
                yield Saved(source, Place(place.side, number), partial(as_type, array[number, ...]), is_file=False)
        else:
            yield Saved(source, place, partial(as_type, array), is_file=False)


def _is_stacked(array: Array, ports: Ports, side: Side) -> bool:
    """ONNX's first model zoo saved a list of all inputs as one array, and likewise the outputs."""
    types = ports.types[side]
    shape = getattr(types[0], "shape", None) if len(types) == 1 else None
    return array.shape[:1] == (len(types),) and (shape is None or len(shape) != array.ndim)


def as_type(array: Array, type: Type) -> Array:
    return as_declared(array, getattr(type, "dtype", None))


def read_arrays(name: PurePosixPath, path: Path) -> dict[str, Array]:
    arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            if sum(member.file_size for member in members) > (limit := Allowance.of(path).bytes):
                raise DataError(f"it unpacks to more than its limit of {limit >> 20:,} MiB")
            for member in members:
                with archive.open(member) as file:
                    key = member.filename.removesuffix(".npy")
                    arrays[key] = read_array(file, key)
    except OSError as error:
        raise DataError(f"cannot read '{name}': {error.strerror}") from None
    except DAMAGE as error:
        raise DataError(f"cannot read '{name}' as a .npz file: {error}") from None
    return arrays
