"""What a file of a case seems to be, from its name. Letter case never counts."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

SETTINGS = "case.toml"
ARRAY_SUFFIXES = (".pb", ".npy", ".npz")
RAW_SUFFIXES = (".bin", ".raw")

INPUT = r"(?:inputs?|in)"
OUTPUT = r"(?:(?:(?:expected|golden|reference|ref)[\W_]?)?(?:outputs?|out)|expected|golden|reference|ref)"

_ARCHIVE = re.compile(r".+\.(zip|tar|t[gx]z|tbz2?|tar\.(gz|xz|bz2))", re.IGNORECASE)
_FLAG_FILE = re.compile(r".*(io[\W_]?flags|test_data_flags)[^.]*(\.txt)*", re.IGNORECASE)
_DATA_WORD = re.compile(
    rf"(?<![a-z])({INPUT}|{OUTPUT}|io|(test)?data(sets?)?|tests?|samples?|examples?|sets?|vectors)(?![a-z])|^\d+$",
    re.IGNORECASE,
)
_DATA_SET = re.compile(r"test[\W_]?data", re.IGNORECASE)
_NUMBERED = re.compile(rf"(.*[\W_])?({INPUT}|{OUTPUT})[\W_]?\d+(?![a-z\d])", re.IGNORECASE)
_ANSWER = re.compile(r"(expected|golden|reference)([\W_]?outputs?.*)?", re.IGNORECASE)
_ROLE = re.compile(rf"(.*[\W_])?({INPUT}|{OUTPUT})([\W_].*)?", re.IGNORECASE)
_TENSOR = re.compile(r"([xyz]|result|logits|pred(iction)?s?|targets?|answers?)[\W_]?\d*", re.IGNORECASE)
# These hold numbers as often as anything else, so the rest of the name has to say that they are test data.
_BINARY_SUFFIXES = (*RAW_SUFFIXES, ".dat", ".csv", ".pt", ".pth", ".pkl", ".pickle", ".safetensors", ".h5", ".mat")
_TEXT_SUFFIXES = (".txt", ".json", ".pbtxt", ".yaml")
_NEVER_DATA_SUFFIXES = (".md", ".log", ".py", ".sh", ".so", ".weights", ".xml", ".png", ".jpg", ".jpeg", ".wav")
# What TensorFlow saves a model as.
_FOREIGN_MODELS = ("saved_model.pb", "keras_metadata.pb", "fingerprint.pb")


def is_settings(name: PurePosixPath) -> bool:
    return name.name.lower() == SETTINGS


def is_flag_file(name: PurePosixPath) -> bool:
    return _FLAG_FILE.fullmatch(name.name) is not None


def is_archive_name(name: PurePosixPath) -> bool:
    return _ARCHIVE.fullmatch(name.name) is not None


def speaks_of_data(part: str) -> bool:
    """Of one file's or folder's own name."""
    return _DATA_WORD.search(part) is not None


def looks_like_data(name: PurePosixPath) -> bool:
    """Such a file is either read or named in an error. `name` is its path in its case."""
    suffixes = [suffix.lower() for suffix in name.suffixes]
    suffix = name.suffix.lower()
    if suffix in _NEVER_DATA_SUFFIXES or name.name.lower() in _FOREIGN_MODELS:
        return False
    if is_flag_file(name) or any(each in ARRAY_SUFFIXES for each in suffixes):
        return True
    if is_archive_name(name):
        return speaks_of_data(name.name)
    is_in_data_set = any(map(_DATA_SET.match, name.parts[:-1]))
    is_numbered, is_tensor = _NUMBERED.match(name.stem), _ROLE.fullmatch(name.stem) or _TENSOR.fullmatch(name.stem)
    if suffix in _BINARY_SUFFIXES:
        return bool(is_in_data_set or is_numbered or is_tensor or any(map(_ROLE.fullmatch, name.parts[:-1])))
    is_named_so = is_numbered or _ANSWER.fullmatch(name.stem) or (is_in_data_set and is_tensor)
    return suffix in (*_TEXT_SUFFIXES, "") and bool(is_named_so)


def in_natural_order(name: PurePosixPath) -> list[tuple[str, int]]:
    """A key that puts `set_2` before `set_10`."""
    return [(text, int(number or -1)) for text, number in re.findall(r"(\D*)(\d{0,18})", str(name).lower())]


def listed(names: Iterable[object], limit: int = 8) -> str:
    quoted = [f"'{name}'" for name in names]
    return ", ".join(quoted[:limit]) + (f" and {len(quoted) - limit:,} more" if len(quoted) > limit else "")
