"""The edits that put weights into ELF files, for which the toolchain has no command."""

from __future__ import annotations

import os
import shutil
import struct
from pathlib import Path

from tensorkiln.codegen.weights import HUGE_PAGE, Blob

# Within a section's header.
_TYPE_FIELD, _ADDRESS_FIELD, _EXTENT_FIELD = 4, 16, 24
_STORED, _NOT_STORED = 1, 8
# Within the file's header.
_SEGMENTS_FIELD, _SECTIONS_FIELD = 32, 40
_SEGMENT = struct.Struct("<IIQQQQQQ")

Code = bytes | bytearray


def write_with_section(code: bytes, section: str, content: Blob, output: Path) -> None:
    """Writes an ELF object with the blob as one section's content. An assembler would hold that in memory, twice."""
    edited = bytearray(code + bytes(-len(code) % 64))
    struct.pack_into("<QQ", edited, _find_section(code, section) + _EXTENT_FIELD, len(edited), content.size)
    with output.open("wb") as file:
        file.write(edited)
        content.write(file)


def reserve_section(code: bytes, section: str, size: int) -> bytes:
    """An ELF object in which a section has addresses but no bytes, so that the linker need not copy them."""
    edited, header = bytearray(code), _find_section(code, section)
    struct.pack_into("<I", edited, header + _TYPE_FIELD, _NOT_STORED)
    struct.pack_into("<QQ", edited, header + _EXTENT_FIELD, 0, size)
    return bytes(edited)


def start_library(draft: Path, content: Blob) -> None:
    """Writes a library's weights before its code is known, after a huge page of room for that."""
    with draft.open("wb") as file:
        file.seek(HUGE_PAGE)
        content.write(file)


def fill_section(library: Path, section: str, content: Blob, draft: Path | None = None) -> None:
    """Gives a reserved section its bytes, after linking. It must be the whole of a segment.

    A `draft` from `start_library` becomes the library, unless the code has outgrown its room.
    """
    code, size = bytearray(library.read_bytes()), content.size
    header, sections = _find_section(code, section), _sections(code)
    address, first = _read(code, "<Q", header + _ADDRESS_FIELD), _read(code, "<Q", _SEGMENTS_FIELD)
    segments = range(first, first + _SEGMENT.size * _read(code, "<H", 56), _SEGMENT.size)
    segment = next(at for at in segments if _SEGMENT.unpack_from(code, at)[3:7] == (address, address, 0, size))
    kind, access, *_, page = _SEGMENT.unpack_from(code, segment)
    # The file can be mapped in huge pages only if its offsets keep step with the addresses.
    code += bytes((address - len(code)) % (HUGE_PAGE if draft else page))
    _SEGMENT.pack_into(code, segment, kind, access, len(code), address, address, size, size, page)
    struct.pack_into("<I", code, header + _TYPE_FIELD, _STORED)
    struct.pack_into("<Q", code, header + _EXTENT_FIELD, len(code))
    # The section table moves to stay last, which is how the loader knows a file that was cut short.
    struct.pack_into("<Q", code, _SECTIONS_FIELD, len(code) + size)
    ending = code[sections.start : sections.stop]
    if draft and len(code) == HUGE_PAGE:
        _complete_draft(draft, code, ending)
        shutil.copymode(library, draft)
        draft.replace(library)
        return
    with library.open("wb") as file:
        file.write(code)
        content.write(file)
        file.write(ending)


def _complete_draft(draft: Path, code: Code, ending: Code) -> None:
    with draft.open("r+b") as file:
        file.write(code)
        file.seek(0, os.SEEK_END)
        file.write(ending)


def _find_section(code: Code, name: str) -> int:
    sections = _sections(code)
    names = _read(code, "<Q", sections[_read(code, "<H", 62)] + _EXTENT_FIELD)
    return next(at for at in sections if code.startswith(f"{name}\0".encode(), names + _read(code, "<I", at)))


def _sections(code: Code) -> range:
    """The offsets of the section headers."""
    start, (size, count) = _read(code, "<Q", _SECTIONS_FIELD), struct.unpack_from("<HH", code, 58)
    return range(start, start + size * count, size)


def _read(code: Code, layout: str, offset: int) -> int:
    return int(struct.unpack_from(layout, code, offset)[0])
