"""Pairs of outputs, right and wrong, that the default measure must tell apart wherever it is implemented."""

from dataclasses import dataclass

import numpy as np

from tensorkiln.accuracy.precision import Precision
from tensorkiln.ir.types import F16, F32

_RANDOM = np.random.default_rng(0)
_SIZE = 4096
_NOISE = _RANDOM.standard_normal(_SIZE)
_LOGITS = 8 * _RANDOM.standard_normal(_SIZE)
_PLACES = np.arange(_SIZE)


@dataclass(frozen=True)
class Family:
    """`pairs` maps a name to our output, the expected one, and whether ours is right."""

    dtype: type
    precision: Precision
    pairs: dict


def _settings(dtype):
    """Ways to hide logits among values that would inflate a plain measure of their scale."""
    lowest = float(np.finfo(dtype).min)
    masks = {"-1e4": -1e4, "lowest": lowest, "-inf": -np.inf} | ({"-1e9": -1e9} if dtype is np.float32 else {})
    yield "alone", lambda x: x
    yield "tiny", lambda x: x * (1e-8 if dtype is np.float32 else 1e-3)
    for name, mask in masks.items():
        for share, where in (("one", _PLACES == 0), ("half", _PLACES % 2 == 0), ("most", _PLACES % 64 != 1)):
            yield f"{share} set to {name}", lambda x, where=where, mask=mask: np.where(where, mask, x)
    yield "half lowered by 1e4", lambda x: x - 1e4 * (_PLACES % 2 == 0)
    yield "huge of both signs", lambda x: x + np.select([_PLACES == 0, _PLACES == 2], [6e4, -3e4])
    yield "ever larger", lambda x: x + np.where((_PLACES % 2 == 0) & (_PLACES < 24), 25 * 2.0 ** (_PLACES % 24 / 2), 0)
    if dtype is np.float32:
        yield "offset", lambda x: x + 1e4
        yield "offset and padded", lambda x: np.where(_PLACES % 4 == 1, x + 1e4, 0)
        yield "two offsets", lambda x: x + np.where(_PLACES % 2, 1e4, 2e4)


def _floats(dtype, precision, noise, slight):
    """Errors of `noise` are right. A gain or an offset of `slight` is not."""
    noisy = _LOGITS + 8 * noise * _NOISE
    wrong = {
        "a hundredth": _LOGITS / 100,
        "negated": -_LOGITS,
        "scaled": noisy * (1 + slight),
        "shifted": noisy + 8 * slight * 4,
        "noise": _LOGITS + 8 * max(noise * 4, slight) * _NOISE,
        "one gross element": noisy + 100 * (_PLACES == 1),
    }
    pairs = {}
    for setting, place in _settings(dtype):
        pairs[f"{setting}: right"] = (place(noisy), place(_LOGITS), True)
        pairs |= {f"{setting}: {name}": (place(ours), place(_LOGITS), False) for name, ours in wrong.items()}
    chances = [np.exp(x / 4) / np.exp(x / 4).sum() for x in (_LOGITS + noise * _NOISE, _LOGITS)]
    pairs["probabilities: right"] = (*chances, True)
    pairs["probabilities: halved"] = (chances[0] / 2, chances[1], False)
    pairs["large and rectified: right"] = (np.maximum(noisy, 0) * 1e3, np.maximum(_LOGITS, 0) * 1e3, True)
    pairs["two near each other: right"] = (np.array([2.3 + noise, 2.3 - noise]), np.array([2.3, 2.3001]), True)
    if dtype is np.float32:
        for count in (3, 4):
            few = 1e4 + _LOGITS[:count] / 8
            pairs[f"{count} on an offset: right"] = (few + noise * _NOISE[:count], few, True)
            pairs[f"{count} on an offset: shifted"] = (few + 5 + 200 * slight, few, False)
        pairs["repeats of one value: right"] = (np.full(3, 5 + noise), np.array([5, 5.0000005, 5]), True)
    pairs["zeros under a mask: wrong"] = (np.array([0.5, 0, -1e4, -1e4]), np.array([0, 0, -1e4, -1e4]), False)
    return Family(dtype, precision, pairs)


def _bytes(roundings):
    exact, flips = np.round(_LOGITS) + 128, np.round(_NOISE / 4)
    masked = np.where(_PLACES % 2, exact, 0)
    pairs = {
        "ties": (exact + flips, exact, True),
        "noise": (exact + np.round(_NOISE), exact, roundings > 1),
        "negated": (256 - exact, exact, False),
        "negated, beside a mask": (np.where(_PLACES % 2, 256 - exact, 0), masked, False),
        "two, negated": (np.array([120, 137]), np.array([136, 119]), False),
        "halved": (np.round(_LOGITS / 2) + 128, exact, False),
        "all the zero point": (0 * exact + 128, exact, False),
        "another zero point": (exact + 1, exact, False),
        "one gross element": (np.where(_PLACES == 1, 255, exact), exact, False),
    }
    return Family(np.uint8, Precision(F32, roundings, step=1, zero=128), pairs)


FAMILIES = {
    "f32": _floats(np.float32, Precision(F32), noise=2e-5, slight=5e-3),
    "f16": _floats(np.float16, Precision(F16), noise=2e-3, slight=5e-2),
    "quantised": _floats(np.float32, Precision(F32, roundings=9), noise=0.14, slight=0.2),
    "bytes of one rounding": _bytes(1),
    "bytes of many": _bytes(9),
}
