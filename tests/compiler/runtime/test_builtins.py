"""On a CPU with only SSE2, LLVM leaves these operations to the runtime."""

import os

import numpy as np
import pytest
from ml_dtypes import bfloat16
from tests.support.handwritten import build, mapping, vector_ports

import tensorkiln
from tensorkiln.targets.target import resolve_target

pytestmark = pytest.mark.skipif(os.uname().machine != "x86_64", reason="needs an x86-64 host")
LLVM_TYPES = {"float16": "half", "bfloat16": "bfloat", "float32": "float", "float64": "double"}
EVERY_CODE = np.arange(1 << 16, dtype=np.uint16)


def check(folder, operation, x, expected, declaration=""):
    source, result = LLVM_TYPES[x.dtype.name], LLVM_TYPES[expected.dtype.name]
    text = declaration + mapping(result, source, "%y = " + operation)
    ports = vector_ports(x.dtype.name, expected.dtype.name)
    (y,) = tensorkiln.load(build(folder / "model.so", text, ports, target=resolve_target(None, "x86-64"))).run([x])
    is_nan = np.isnan(expected)
    assert np.array_equal(np.isnan(y), is_nan)
    assert y[~is_nan].tobytes() == expected[~is_nan].tobytes()


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize(
    ("wide", "narrow"), [(np.float32, np.float16), (np.float64, np.float16), (np.float32, bfloat16)]
)
def test_narrowing_rounds_every_tie_and_its_neighbours(tmp_path, wide, narrow):
    exact = EVERY_CODE.view(narrow).astype(wide)
    ties = exact[:-1] / 2 + exact[1:] / 2
    edges = np.array([65519.99, 65520, 1e-30, np.finfo(wide).max], wide)
    x = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties), edges])
    source, result = (LLVM_TYPES[np.dtype(dtype).name] for dtype in (wide, narrow))
    check(tmp_path, f"fptrunc {source} %x to {result}", x, x.astype(narrow))


@pytest.mark.parametrize("wide", ["float32", "float64"])
def test_every_half_widens_exactly(tmp_path, wide):
    x = EVERY_CODE.view(np.float16)
    check(tmp_path, f"fpext half %x to {LLVM_TYPES[wide]}", x, x.astype(wide))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rounding_takes_ties_to_even(tmp_path, dtype):
    x = np.array(
        [0.5, 1.5, 2.5, -0.5, -0.2, -3.5, 0.49999997, 2**23 - 0.5, 2**23 + 1, 2**52 + 1, np.inf, np.nan], dtype
    )
    name, function = LLVM_TYPES[dtype], f"@llvm.roundeven.f{8 * x.itemsize}"
    check(tmp_path, f"call {name} {function}({name} %x)", x, np.rint(x), f"declare {name} {function}({name})")
