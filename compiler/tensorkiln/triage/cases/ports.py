"""Tells which input or output a saved value is, from its name: `input_0`, `expected_output_1`, `output_y` or `y`."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal, TypeAlias

from tensorkiln.data.datasets import Interface
from tensorkiln.data.protobuf_values import tensor_name
from tensorkiln.data.values import DataError, Datum
from tensorkiln.ir.types import Type
from tensorkiln.triage.cases.names import INPUT, OUTPUT, listed, without_punctuation

Side: TypeAlias = Literal["input", "output"]
SIDES: dict[Side, str] = {"input": INPUT, "output": OUTPUT}


@dataclass(frozen=True)
class Place:
    """Where a name points: at a `number` among its side's values, at the `port` of that name, or at both."""

    side: Side
    number: int | None = None
    port: int | None = None


@dataclass(frozen=True)
class Saved:
    """`source` names it in a message. In ONNX's layout a number counts before a name, and in a `.npz` after."""

    source: str
    place: Place
    read: Callable[[Type], Datum]
    is_file: bool = True


def side_of(word: str) -> Side | None:
    """Of a folder or a `.npz` file that holds one side's values, such as `inputs_npy` or `sample_outputs`."""
    found = [side for side, role in SIDES.items() if re.search(rf"(?<![a-z]){role}(?![a-z])", word, re.IGNORECASE)]
    return found[0] if len(found) == 1 else None


class Ports:
    def __init__(self, interface: Interface) -> None:
        self.names: dict[Side, Sequence[str]] = {"input": interface.input_names, "output": interface.output_names}
        self.types: dict[Side, Sequence[Type]] = {"input": interface.input_types, "output": interface.output_types}
        self.interface = interface
        self._positions: dict[tuple[Side, str], list[int]] = {}
        for side, names in self.names.items():
            for position, name in enumerate(names):
                for spelling in {f"={name}", without_punctuation(name), without_punctuation(name.removesuffix(":0"))}:
                    self._positions.setdefault((side, spelling), []).append(position)

    def place_of(self, name: str, within: Side | None = None) -> Place | None:
        """`within` is the side that its folder or its archive speaks of."""
        places = [place for side in SIDES if (place := self._place_on(side, name, side == within))]
        if len(places) > 1:
            places = [place for place in places if place.side == within] or [p for p in places if p.port is not None]
        return places[0] if len(places) == 1 else None

    def arrange(self, side: Side, saved: Sequence[Saved], data_set: str) -> list[Datum]:
        """The side's values in the model's order. Each port needs just one, but is None if its default is to serve."""
        names, numbers = self.names[side], [each.place.number for each in saved]
        is_numbered = all(each.is_file for each in saved) and set(numbers) == set(range(len(saved)))
        by_position: dict[int, Saved] = {}
        for each in saved:
            position = each.place.number if is_numbered or each.place.port is None else each.place.port
            assert position is not None
            if (other := by_position.setdefault(position, each)) is not each:
                raise DataError(f"'{other.source}' and '{each.source}' are both {side} {position}; keep one")
        required = self.interface.required_count if side == "input" else len(names)
        given = f" ({listed(each.source for each in saved)})" if saved else ""
        if surplus := [each.source for position, each in by_position.items() if position >= len(names)]:
            raise DataError(f"the model has {len(names)} {side}s, counted from 0, so {listed(surplus)} is none of them")
        if missing := [name for position, name in enumerate(names[:required]) if position not in by_position]:
            counts = f"{len(saved)} {side}s{given}, but the model has {len(names)}"
            raise DataError(f"{data_set} has {counts}: there is none for {listed(missing)}")
        return [by_position[at].read(type) if at in by_position else None for at, type in enumerate(self.types[side])]

    def _place_on(self, side: Side, name: str, is_within: bool) -> Place | None:
        role = SIDES[side]
        numbered = re.fullmatch(rf"(?:{role}[\W_]?|arr_){'?' * is_within}(\d{{1,9}})", name, re.IGNORECASE)
        if numbered and not is_within and name.lower().startswith("arr_"):
            numbered = None
        marked = re.fullmatch(rf"{role}[\W_]+(.+)|(.+?)[\W_]+{role}", name, re.IGNORECASE)
        port = self._port(side, name)
        if port is None and marked:
            port = self._port(side, marked[1] or marked[2])
        if numbered or port is not None:
            return Place(side, int(numbered[1]) if numbered else None, port)
        return Place(side, 0) if re.fullmatch(role, name, re.IGNORECASE) else None

    def _port(self, side: Side, name: str) -> int | None:
        found = self._positions.get((side, f"={name}")) or self._positions.get((side, without_punctuation(name)), [])
        return found[0] if len(found) == 1 else None


def place_of_file(name: PurePosixPath, path: Path, ports: Ports, stem: str, within: Side | None) -> Place | None:
    """`stem` is the file's, without that of the model."""
    suffix = name.suffix.lower()
    place = ports.place_of(name.stem, within) or ports.place_of(stem, within)
    if place is None and suffix == ".pb" and (own := tensor_name(path)):
        place = ports.place_of(own, side_of(stem) or within)
    # With some inputs left out, a number may count in several ways. A tensor's own name leaves no doubt.
    is_in_doubt = place and place.side == "input" and suffix == ".pb" and ports.interface.defaults
    if is_in_doubt and (own := tensor_name(path)) in ports.names["input"]:
        place = Place("input", port=ports.names["input"].index(own))
    return place
