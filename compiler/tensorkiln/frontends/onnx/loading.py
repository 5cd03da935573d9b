"""Turns a file into a `ModelProto` whose large tensors still lie on disk."""

from __future__ import annotations

import mmap
import re
from dataclasses import replace

import onnx.parser
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from onnx import ModelProto

from tensorkiln.diagnostics import Findings, InvalidError, LimitError, Location
from tensorkiln.frontends.onnx.limits import MAX_NESTING
from tensorkiln.frontends.onnx.wire import TruncatedError, WireError, without_weights
from tensorkiln.frontends.sniffing import reject_foreign_file, reject_text_file
from tensorkiln.frontends.sources import ONNX_TEXT_FORMATS, ModelFile

_POSITION = re.compile(r"line:? (\d+),? column:? (\d+)|^(\d+):(\d+)")
_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\]|\\.)*+"|#.*')
# Protobuf's limit for binary input. The parsers of text recurse, and one of them in C++.
_MAX_BRACKETS = 100


def load_model(file: ModelFile, findings: Findings) -> ModelProto:
    if file.suffix in ONNX_TEXT_FORMATS:
        return _parse_text(file, findings)
    reject_foreign_file(file.path)
    reject_text_file(file.path)
    with file.path.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        # Exporters write `ir_version`, the first field, first.
        starts_as_model = mapped[0] == 0x08
        try:
            return ModelProto.FromString(without_weights(mapped))
        except (WireError, DecodeError) as error:
            if starts_as_model and isinstance(error, TruncatedError):
                message = f"the file is truncated: it has {len(mapped):,} bytes of at least {error.needed:,}"
                raise InvalidError("truncated-file", message, help="download or export it again") from None
            if "depth" in str(error).lower():
                raise _too_deep() from None
    if starts_as_model:
        message = "the file starts as an ONNX model does, but it is damaged or truncated"
        raise InvalidError("damaged-file", message, help="download or export it again, and copy it as binary")
    raise InvalidError("not-a-model", "this is not an ONNX model: it is binary data of a kind that we do not know")


def _parse_text(file: ModelFile, findings: Findings) -> ModelProto:
    text, format = file.read_text(), ONNX_TEXT_FORMATS[file.suffix]
    _check_brackets(text)
    try:
        if format == "onnxtxt":
            return onnx.parser.parse_model(text)
        return (json_format.Parse if format == "json" else text_format.Parse)(text, ModelProto())
    # The textual syntax's parser lets C++ exceptions through for numbers that are out of range.
    except (
        onnx.parser.ParseError,
        json_format.Error,
        text_format.Error,
        DecodeError,
        ValueError,
        LookupError,
    ) as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
    position = _POSITION.search(reason)
    line, column = (int(group) for group in position.groups() if group) if position else (None, None)
    lines = reason.strip().splitlines()
    summary = lines[-1] if format == "onnxtxt" else lines[0].rpartition("': ")[2] if position else lines[0]
    rejection = InvalidError("syntax", f"cannot read this as ONNX in the {format} form: {summary[:200]}")
    findings.reject(rejection, replace(Location(file.name), line=line, column=column))
    findings.raise_errors()
    raise AssertionError("an error was just reported")


def _check_brackets(text: str) -> None:
    depth = 0
    for bracket in re.findall(r"[{}()]", _STRING_OR_COMMENT.sub("", text)):
        depth = max(0, depth + (1 if bracket in "{(" else -1))
        if depth > _MAX_BRACKETS:
            raise _too_deep()


def _too_deep() -> LimitError:
    return LimitError("nesting-limit", f"the model nests graphs or types more than {MAX_NESTING} deep")
