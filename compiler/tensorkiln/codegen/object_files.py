"""The two edits that we make to object files, for which the toolchain has no command."""

from __future__ import annotations

import shutil
import struct
from collections.abc import Callable
from pathlib import Path

_ELF_MAGIC = b"\x7fELF"
_ELF_SYMBOL_TABLE, _MACHO_SYMBOL_TABLE = 2, 2
_ELF_SYMBOL_BYTES, _MACHO_SYMBOL_BYTES = 24, 16
# Within an ELF section header.
_TYPE_FIELD, _EXTENT_FIELD, _LINK_FIELD = 4, 24, 40


def rename_symbols(code: bytes, rename: Callable[[str], str]) -> bytes:
    """Renames the symbols of a 64-bit ELF or Mach-O object, by appending a longer string table."""
    edited = bytearray(code)
    if code.startswith(_ELF_MAGIC):
        sections = _elf_sections(code)
        table = next(header for header in sections if _read(code, "<I", header + _TYPE_FIELD) == _ELF_SYMBOL_TABLE)
        start, size = struct.unpack_from("<QQ", code, table + _EXTENT_FIELD)
        symbols = range(start, start + size, _ELF_SYMBOL_BYTES)
        extent_format, extent = "<QQ", sections[_read(code, "<I", table + _LINK_FIELD)] + _EXTENT_FIELD
        prefix = ""
    else:
        command = 32
        while _read(code, "<I", command) != _MACHO_SYMBOL_TABLE:
            command += _read(code, "<I", command + 4)
        start, count = struct.unpack_from("<II", code, command + 8)
        symbols = range(start, start + count * _MACHO_SYMBOL_BYTES, _MACHO_SYMBOL_BYTES)
        extent_format, extent = "<II", command + 16
        prefix = "_"
    start, size = struct.unpack_from(extent_format, code, extent)
    strings = bytearray(code[start : start + size])
    # In both formats a symbol starts with its name's offset.
    for symbol in symbols:
        offset = _read(code, "<I", symbol)
        name = strings[offset : strings.index(0, offset)].decode("latin-1").removeprefix(prefix)
        if rename(name) != name:
            struct.pack_into("<I", edited, symbol, len(strings))
            strings += f"{prefix}{rename(name)}\0".encode("latin-1")
    struct.pack_into(extent_format, edited, extent, len(code), len(strings))
    return bytes(edited + strings)


def write_with_section(code: bytes, section: str, content: Path, output: Path) -> None:
    """Writes an ELF object with a file as one section's content. An assembler would hold that in memory, twice."""
    sections = _elf_sections(code)
    names = _read(code, "<Q", sections[_read(code, "<H", 62)] + _EXTENT_FIELD)
    header = next(at for at in sections if code.startswith(f"{section}\0".encode(), names + _read(code, "<I", at)))
    edited = bytearray(code + bytes(-len(code) % 64))
    struct.pack_into("<QQ", edited, header + _EXTENT_FIELD, len(edited), content.stat().st_size)
    with output.open("wb") as file, content.open("rb") as source:
        file.write(edited)
        shutil.copyfileobj(source, file, 1 << 20)


def _elf_sections(code: bytes) -> range:
    """The offsets of the section headers."""
    start, (size, count) = _read(code, "<Q", 40), struct.unpack_from("<HH", code, 58)
    return range(start, start + size * count, size)


def _read(code: bytes, layout: str, offset: int) -> int:
    return int(struct.unpack_from(layout, code, offset)[0])
