import math

import numpy as np
import pytest
from tests.support.compiling import build
from tests.support.models import text_model

# Each function, its value in double precision, and the error bound that its source states.
BOUNDS = {
    "Exp": (np.exp, 2),
    "Log": (np.log, 2),
    "Tanh": (np.tanh, 3),
    "Sin": (np.sin, 3),
    "Cos": (np.cos, 3),
    "Tan": (np.tan, 6),
    "Atan": (np.arctan, 3),
    "Asin": (np.arcsin, 5),
    "Acos": (np.arccos, 5),
    "Sinh": (np.sinh, 6),
    "Cosh": (np.cosh, 6),
    "Asinh": (np.arcsinh, 5),
    "Acosh": (np.arccosh, 5),
    "Atanh": (np.arctanh, 5),
    "Erf": (np.vectorize(math.erf), 8),
}


@pytest.mark.parametrize("cpu", ["host", "generic"])
def test_each_function_keeps_its_error_bound_over_all_floats(cpu):
    nodes = " ".join(f"{name}_y = {name}(x)" for name in BOUNDS)
    model = build(
        text_model(f"(float[N] x) => ({', '.join(f'{name}_y' for name in BOUNDS)}) {{ {nodes} }}"),
        f"--target-cpu={cpu}",
    )
    spread = np.arange(0, 2**32, 20011, dtype=np.uint64).astype(np.uint32).view(np.float32)
    x = np.concatenate(
        [spread, np.linspace(-110, 110, 100001), [0, -0.0, 1, -1, np.inf, -np.inf, np.nan]], dtype=np.float32
    )
    for (name, (function, bound)), actual in zip(BOUNDS.items(), model.run([x]), strict=True):
        with np.errstate(all="ignore"):
            exact = function(x.astype(np.float64))
            nearest = exact.astype(np.float32)
        finite = np.isfinite(nearest)
        np.testing.assert_array_equal(actual[~finite], nearest[~finite], name)
        error = np.abs(actual[finite] - exact[finite]) / np.spacing(np.abs(nearest[finite]))
        assert error.max() <= bound, f"{name}({x[finite][error.argmax()]}) is off by {error.max()} ulp"


@pytest.mark.parametrize("cpu", ["host", "generic"])
def test_a_power_is_within_one_ulp_and_keeps_the_special_cases(cpu):
    model = build(text_model("(float[N] x, float[N] y) => (z) { z = Pow(x, y) }"), f"--target-cpu={cpu}")
    random, edges = np.random.default_rng(0), [0, -0.0, 1, -1, 2, -3, 0.5, 1e-40, 3e38, np.inf, -np.inf, np.nan]
    edges += [2**24 - 1, 2**31]
    bases = np.concatenate([np.exp(random.uniform(-87, 88, 50000)), random.uniform(0.9, 1.1, 50000)])
    exponents = random.uniform(-110, 95, bases.size) / np.log(bases)
    signed = random.uniform(-3, 3, 50000), random.integers(-40, 40, 50000)
    for x, y in ((bases, exponents), signed, *((np.full(16, x), np.full(16, y)) for x in edges for y in edges)):
        x, y = np.float32(x), np.float32(y)
        with np.errstate(all="ignore"):
            nearest = np.power(np.float64(x), np.float64(y)).astype(np.float32)
        (actual,), is_number = model.run([x, y]), ~np.isnan(nearest)
        np.testing.assert_array_equal(np.isnan(actual), ~is_number)
        assert np.abs(actual.view(np.int32) - nearest.view(np.int32))[is_number].max(initial=0) <= 1


@pytest.mark.parametrize("cpu", ["host", "generic"])
def test_exp_and_log_of_doubles_are_within_one_ulp_of_libm(cpu):
    model = build(text_model("(double[N] x) => (y, z) { y = Exp(x) z = Log(x) }"), f"--target-cpu={cpu}")
    random, edges = np.random.default_rng(0), [0, -0.0, 1, -1, 5e-324, 709.78, 709.79, -745.1, np.inf, -np.inf, np.nan]
    spread = np.sort(random.integers(0, 2**64, 50000, dtype=np.uint64)).view(np.float64)
    x = np.concatenate([spread, np.linspace(-750, 720, 50001), np.linspace(0.5, 2, 50001), edges])
    for function, actual in zip((np.exp, np.log), model.run([x]), strict=True):
        with np.errstate(all="ignore"):
            expected = function(x)
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(actual[~finite], expected[~finite])
        np.testing.assert_array_max_ulp(actual[finite], expected[finite], 1)


@pytest.mark.parametrize("cpu", ["host", "generic"])
@pytest.mark.parametrize(("name", "bound"), [("tanh", 3), ("expm1", 4), ("log1p", 3)])
def test_the_activations_of_doubles_keep_their_bounds(cpu, name, bound, tmp_path):
    source = tmp_path / "function.mlir"
    source.write_text(f"""func.func @main(%x: tensor<?xf64>) -> tensor<?xf64> {{
        %y = math.{name} %x : tensor<?xf64>
        return %y : tensor<?xf64> }}""")
    random, edges = np.random.default_rng(0), [0, -0.0, 1, -1, 5e-324, 709.78, 709.79, np.inf, -np.inf, np.nan]
    spread = random.integers(0, 2**64, 50000, dtype=np.uint64).view(np.float64)
    x = np.concatenate([spread, np.linspace(-50, 50, 50001), np.linspace(-1, 1, 50001), edges])
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype(np.longdouble)).astype(np.float64)
    (actual,), finite = build(source, f"--target-cpu={cpu}").run([x]), np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    np.testing.assert_array_equal(np.signbit(actual[finite]), np.signbit(expected[finite]))
    np.testing.assert_array_max_ulp(actual[finite], expected[finite], bound)
