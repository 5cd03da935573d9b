"""Elementary functions in plain vector arithmetic. For f64, all but exponentials, logarithms and `tanh` go to libm.

The coefficients are weighted minimax fits on the stated intervals. The tests hold each function to its error bound,
with and without FMA. NaN and infinities behave as in C.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tensorkiln.ir.types import F32, F64, INT32, INT64
from tensorkiln.loops.registers import Register

# ln 2 in two parts. The first is short enough for its product with an exponent to be exact.
_LN2_HIGH, _LN2_LOW = 0.693359375, math.log(2) - 0.693359375
_DOUBLE_LN2_HIGH, _DOUBLE_LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding this to a small float leaves the nearest integer in the low bits.
_ROUNDER = 1.5 * 2**23
_SIGN = -(2**31)
# exp of this is 1e-30, which leaves a product with it room to stay a normal number.
NEGLIGIBLE = -69.0
# exp of less than this rounds to 0.
VANISHING = -104.0
# So many bits raise the least result of exp well into the normal numbers.
LIFT = 64

_EXP = (0.00139504714, 0.00836888165, 0.0416662062, 0.166665189, 0.5, 1.0, 1.0)  # on ±ln(2)/2
_EXPM1 = tuple(1 / math.factorial(power) for power in range(8, 0, -1))  # Taylor's, on ±0.5
_DOUBLE_EXP = tuple(1 / math.factorial(power) for power in range(13, 1, -1))  # (exp(x) - 1 - x) / x², on ±ln(2)/2
_DOUBLE_EXPM1 = tuple(1 / math.factorial(power) for power in range(15, 0, -1))  # as _EXPM1
_DOUBLE_LOG = tuple(2 / power for power in range(23, 1, -2))  # (2 artanh(x) / x - 2) / x², in x², on ±0.172
_EXP2 = tuple(math.log(2) ** power / math.factorial(power) for power in range(7, -1, -1))  # Taylor's, on ±0.5
_LOG2 = tuple(2 / math.log(2) / power for power in range(13, 0, -2))  # log2((1 + x) / (1 - x)) / x, in x², on ±0.172
_TANH = (-0.00571748515, 0.020651034, -0.0537436578, 0.133314936, -0.33333284, 1.0)  # in x², on ±0.625
_LOG = (  # (log(1 + f) - f) / f², with 1 + f between √½ and √2
    *(-0.0782427737, 0.130039755, -0.132079637, 0.141635811, -0.166112785),
    *(0.200030118, -0.250015155, 0.333333083, -0.499999893),
)
_SIN = (2.60894716e-06, -0.000198111222, 0.00833308835, -0.166666605)  # (sin(x) / x - 1) / x², in x², on ±π/2
# π in two parts. The first is short enough for its product with a count of half turns to be exact.
_PI_HIGH, _PI_LOW = 3.1415926534682512, 1.2154201013012384e-10
_LARGEST_ANGLE = 1e6
_ATAN = (  # (atan(x) / x - 1) / x², in x², on ±1
    *(-0.00179360925, 0.0109145532, -0.0311777543, 0.0579575089, -0.0840344586),
    *(0.109521844, -0.142642415, 0.199985483, -0.333332991),
)
_SINH = tuple(1 / math.factorial(power) for power in range(11, 0, -2))  # Taylor's sinh(x) / x, in x², on ±1
# From here on x² ± 1 rounds to x², which is still far from overflow.
_HUGE = 1e9
_ERF_NUMERATOR = (2.05004843e-06, 0.000284883366, 0.00376571176, 0.0527490081, 0.190408871, 1.12837915)  # in x²
_ERF_DENOMINATOR = (3.80913482e-05, 0.00116255579, 0.0149694067, 0.114110076, 0.502078209, 1.0)
_ERF_IS_ONE = 3.92
# Fractions for erf(x) / x and tanh(x) / x, in x², up to the third number. A leading 1 saves a multiplication.
_QUICK_ERF = (
    (0.0539970547, 7.44873285, 97.6843872, 1376.22607, 4956.03809, 29484.6777),
    (1, 30.2426147, 389.713715, 2974.11182, 13102.1982, 26130.1152),
    3.9,
)
_QUICK_TANH = (
    (0.0175886918, 26.0096054, 4308.56738, 163256.484, 1216554.5),
    (1, 408.935425, 31692.9844, 568774.562, 1216554.5),
    8.4,
)
# For what is about to be rounded to 8 bits.
_ROUGH_EXP = (0.165179506, 0.50413101, 1.0001959, 1.0)
_ROUGH_ERF = (6.4530162e-06, -0.000201750583, 0.00271413106, -0.0209538747, 0.105174588, -0.371587475, 1.12758933)
_ROUGH_TANH = (1, 378, 17325, 135135), (28, 3150, 62370, 135135)  # Lambert's fraction, in x²
_ROUGH_ERF_IS_ONE, _ROUGH_TANH_IS_ONE = 2.7, 4.9718
_LOG_ERFC = (  # on 0 to 4, and falling ever after
    *(-8.27126769e-06, 0.000101869242, -0.000301188935, -0.00184238225),
    *(0.0208288226, -0.10353376, -0.636459768, -1.12839019),
)


def _polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    total = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total.fma(x, coefficient)
    return total


def _with_sign_of(magnitude: Register, x: Register) -> Register:
    return (x.bitcast(INT32) & _SIGN | magnitude.bitcast(INT32)).bitcast(F32)


def _unless(is_rare: Register, rare: Callable[[], Register], usual: Callable[[], Register]) -> Register:
    """One rare lane takes its whole vector along."""
    return is_rare.build.branch(is_rare.any() if is_rare.lanes > 1 else is_rare, lambda: [rare()], lambda: [usual()])[0]


def _double_exp(x: Register) -> Register:
    vanishes = x < -746.0
    x = vanishes.select(x.like(0.0), x).minimum(710.0)
    rounded = x.fma(math.log2(math.e), _ROUNDER * 2**29)
    power = rounded - _ROUNDER * 2**29
    rest = power.fma(-_DOUBLE_LN2_LOW, power.fma(-_DOUBLE_LN2_HIGH, x))
    fraction = 1.0 + (rest * rest).fma(_polynomial(rest, _DOUBLE_EXP), rest)
    half = (rounded.bitcast(INT64) >> 1) << 52
    first, second = ((each + (1023 << 52)).bitcast(F64) for each in (half, (rounded.bitcast(INT64) << 52) - half))
    return vanishes.select(x.like(0.0), fraction * first * second)


def _double_log(x: Register) -> Register:
    def ordinary() -> Register:
        exponent = x.bitcast(INT64) - x.like(math.sqrt(0.5)).bitcast(INT64) >> 52
        excess, power = (x.bitcast(INT64) - (exponent << 52)).bitcast(F64) - 1.0, exponent.convert(INT32).convert(F64)
        # The logarithm is twice the artanh of this ratio, and twice the ratio is `excess - ratio * excess`.
        ratio = excess / (excess + 2.0)
        tail = ratio * (ratio * ratio).fma(_polynomial(ratio * ratio, _DOUBLE_LOG), -excess)
        return power.fma(_DOUBLE_LN2_HIGH, excess + power.fma(_DOUBLE_LN2_LOW, tail))

    return _unless(~((x >= 2.0**-1022) & (x < math.inf)), lambda: x.apply("math.log"), ordinary)


def exp(x: Register) -> Register:
    """Within 2 ulp, subnormal results included."""
    if x.dtype is not F32:
        return _double_exp(x) if x.dtype is F64 else x.apply("math.exp")
    # Masked attention scores land here in bulk. They must not underflow for real: that costs a microcode assist.
    vanishes = x < VANISHING
    x = vanishes.select(x.like(0.0), x).minimum(89.0)
    rounded = x.fma(math.log2(math.e), _ROUNDER)
    power = rounded - _ROUNDER
    fraction = _polynomial(power.fma(-_LN2_LOW, power.fma(-_LN2_HIGH, x)), _EXP)
    # 2**exponent may not be a normal float, so scale in two halves.
    half = (rounded.bitcast(INT32) >> 1) << 23
    rest = (rounded.bitcast(INT32) << 23) - half
    return vanishes.select(
        x.like(0.0), fraction * (half + (127 << 23)).bitcast(F32) * (rest + (127 << 23)).bitcast(F32)
    )


def quick_exp(x: Register) -> Register:
    """A quicker exp, for numbers up to 89: within 4 ulp with FMA, and 0 below `NEGLIGIBLE`."""
    return _normal_exp(x, NEGLIGIBLE, 0)


def lifted_exp(x: Register) -> Register:
    """`exp(x) * 2**LIFT` for numbers up to 0, as quick as `quick_exp`. Never subnormal, and 0 only where exp is."""
    return _normal_exp(x, VANISHING, LIFT)


def one_plus_erf(x: Register) -> Register:
    """A Gelu's gate. Within 5e-7, and exactly 0 or 2 in its tails."""
    return _gate(x, *_QUICK_ERF) if x.dtype is F32 else erf(x) + 1.0


def one_plus_tanh(x: Register) -> Register:
    """Within 5e-7, and exactly 0 or 2 in its tails."""
    return _gate(x, *_QUICK_TANH) if x.dtype is F32 else tanh(x) + 1.0


def _gate(x: Register, numerator: Sequence[float], denominator: Sequence[float], end: float) -> Register:
    square = (x * x).minimum(end * end)
    return x.fma(_polynomial(square, numerator) / _polynomial(square, denominator), 1.0).maximum(0.0).minimum(2.0)


def rough_exp(x: Register) -> Register:
    """As `quick_exp`, within 2e-4 of it."""
    return _normal_exp(x, NEGLIGIBLE, 0, _ROUGH_EXP)


def rough_lifted_exp(x: Register) -> Register:
    """As `lifted_exp`, within 2e-4 of it."""
    return _normal_exp(x, VANISHING, LIFT, _ROUGH_EXP)


def rough_erf(x: Register) -> Register:
    """Within 2e-4, and within 2e-6 of ±1 in its tails."""
    held = x.maximum(-_ROUGH_ERF_IS_ONE).minimum(_ROUGH_ERF_IS_ONE)
    return held * _polynomial(held * held, _ROUGH_ERF)


def rough_tanh(x: Register) -> Register:
    """Within 2e-4, and within 2e-6 of ±1 in its tails."""
    held = x.maximum(-_ROUGH_TANH_IS_ONE).minimum(_ROUGH_TANH_IS_ONE)
    numerator, denominator = (_polynomial(held * held, terms) for terms in _ROUGH_TANH)
    return held * numerator / denominator


def _normal_exp(x: Register, least: float, lift: int, terms: Sequence[float] = _EXP) -> Register:
    if x.dtype is not F32:
        return (x < least).select(x.like(0.0), exp(x) * 2.0**lift)
    held, rounder = x.maximum(least), _ROUNDER + 126 + lift
    # Half the power of two times twice the fraction, so that neither overflows before exp does.
    rounded = held.fma(math.log2(math.e), rounder)
    fraction = _polynomial((rounded - rounder).fma(-math.log(2), held), [2 * term for term in terms])
    return (x < least).select(x.like(0.0), fraction * (rounded.bitcast(INT32) << 23).bitcast(F32))


def log(x: Register) -> Register:
    """Within 2 ulp."""
    if x.dtype is not F32:
        return _double_log(x) if x.dtype is F64 else x.apply("math.log")
    is_subnormal = x < 2.0**-126
    bits = is_subnormal.select(x * 2.0**23, x).bitcast(INT32)
    exponent = bits - x.like(math.sqrt(0.5)).bitcast(INT32) >> 23
    fraction = (bits - (exponent << 23)).bitcast(F32) - 1.0
    power = is_subnormal.select(exponent - 23, exponent).convert(F32)
    tail = (fraction * fraction).fma(_polynomial(fraction, _LOG), power * _LN2_LOW)
    result = power.fma(_LN2_HIGH, fraction + tail)
    special = x.equal(0.0).select(x.like(-math.inf), (x < 0.0).select(x.like(math.nan), x))
    return ((x > 0.0) & (x < math.inf)).select(result, special)


def power(x: Register, y: Register) -> Register:
    """Within 1 ulp, by way of f64. An extreme operand, or a root of a negative number, sends its vector to libm."""
    if x.dtype is not F32:
        return x.apply("math.powf", y)
    x, y = (operand.splat(max(x.lanes, y.lanes)) for operand in (x, y))
    size, is_zero = abs(x), x.bitcast(INT32).equal(0) & (y > 0.0)
    whole = (abs(y) < 2.0**30).select(y, 0.0).convert(INT32)

    def ordinary() -> Register:
        exponent = size.bitcast(INT32) - x.like(math.sqrt(0.5)).bitcast(INT32) >> 23
        fraction = (size.bitcast(INT32) - (exponent << 23)).bitcast(F32).convert(F64)
        ratio = (fraction - 1.0) / (fraction + 1.0)
        logarithm = ratio.fma(_polynomial(ratio * ratio, _LOG2), exponent.convert(F64))
        product = (logarithm * y.convert(F64)).maximum(-200.0).minimum(200.0)
        rounded = product + _ROUNDER * 2**29
        near = _polynomial(product - (rounded - _ROUNDER * 2**29), _EXP2)
        scaled = (near.bitcast(INT64) + (rounded.bitcast(INT64) << 52)).bitcast(F64)
        sign = (x.bitcast(INT32) & whole << 31).bitcast(F32)
        return is_zero.select(x, _with_sign_of(scaled.convert(F32), sign))

    is_real = (x > 0.0) | whole.convert(F32).equal(y)
    is_rare = ~(is_zero | is_real & (size >= 2.0**-126) & (size < math.inf) & (abs(y) < math.inf))
    return _unless(is_rare, lambda: x.apply("math.powf", y), ordinary)


def expm1(x: Register) -> Register:
    """Within 4 ulp."""
    if x.dtype not in (F32, F64):
        return x.apply("math.expm1")
    near_zero = x * _polynomial(x, _EXPM1 if x.dtype is F32 else _DOUBLE_EXPM1)
    return (abs(x) < 0.5).select(near_zero, exp(x) - 1.0)


def log1p(x: Register) -> Register:
    """Within 3 ulp."""
    if x.dtype not in (F32, F64):
        return x.apply("math.log1p")
    # What rounding took from the sum comes back through the logarithm's derivative.
    total = x + 1.0
    lost = x - (total - 1.0)
    result = log(total) + (abs(lost) > 0.0).select(lost / total, 0.0)
    return total.equal(1.0).select(x, result)


def sin(x: Register) -> Register:
    """Within 3 ulp."""
    return _sine(x, "math.sin", 0.0)


def cos(x: Register) -> Register:
    """Within 3 ulp."""
    return _sine(x, "math.cos", 0.5)


def _sine(x: Register, name: str, half_turns: float) -> Register:
    if x.dtype is not F32:
        return x.apply(name)

    def reduced() -> Register:
        rounded = x.convert(F64).fma(1 / math.pi, half_turns) + _ROUNDER * 2**29
        whole = rounded - _ROUNDER * 2**29 - half_turns
        angle = whole.fma(-_PI_LOW, whole.fma(-_PI_HIGH, x.convert(F64))).convert(F32)
        value = angle * (angle * angle).fma(_polynomial(angle * angle, _SIN), 1.0)
        return (value.bitcast(INT32) ^ rounded.bitcast(INT64).convert(INT32) << 31).bitcast(F32)

    return _unless(abs(x) > _LARGEST_ANGLE, lambda: x.apply(name), reduced)


def tanh(x: Register) -> Register:
    """Within 3 ulp."""
    if x.dtype is F64:
        excess = expm1(abs(x).minimum(20.0) * 2.0)
        return (excess / (excess + 2.0)).apply("math.copysign", x)
    if x.dtype is not F32:
        return x.apply("math.tanh")
    size = abs(x)
    large = 1.0 - 2.0 / (exp(size.minimum(10.0) * 2.0) + 1.0)
    return (size < 0.625).select(x * _polynomial(x * x, _TANH), _with_sign_of(large, x))


def erf(x: Register) -> Register:
    """Within 8 ulp, and exactly ±1 from 3.92 on."""
    if x.dtype is not F32:
        return x.apply("math.erf")
    square = x * x
    ratio = x * _polynomial(square, _ERF_NUMERATOR) / _polynomial(square, _ERF_DENOMINATOR)
    return (square > _ERF_IS_ONE**2).select(_with_sign_of(x.like(1.0), x), ratio)


def erfc(x: Register) -> Register:
    """Within 1e-6, and within 1e-4 of its own size up to 3, where `1 - erf(x)` has few digits left."""
    if x.dtype is not F32:
        return x.apply("math.erfc")
    tail = exp(abs(x) * _polynomial(abs(x), _LOG_ERFC))
    return (x < 0.0).select(2.0 - tail, tail)


def tan(x: Register) -> Register:
    """Within 6 ulp."""
    return sin(x) / cos(x) if x.dtype is F32 else x.apply("math.tan")


def atan(x: Register) -> Register:
    """Within 3 ulp."""
    if x.dtype is not F32:
        return x.apply("math.atan")
    is_steep = abs(x) > 1.0
    slope = is_steep.select(1.0 / abs(x), abs(x))
    angle = slope * (slope * slope).fma(_polynomial(slope * slope, _ATAN), 1.0)
    return _with_sign_of(is_steep.select(math.pi / 2 - angle, angle), x)


def asin(x: Register) -> Register:
    """Within 5 ulp."""
    return atan(x / ((1.0 - x) * (1.0 + x)).apply("math.sqrt")) if x.dtype is F32 else x.apply("math.asin")


def acos(x: Register) -> Register:
    """Within 5 ulp."""
    return 2.0 * atan(((1.0 - x) / (1.0 + x)).apply("math.sqrt")) if x.dtype is F32 else x.apply("math.acos")


def _halved_exponentials(x: Register) -> tuple[Register, Register]:
    """Half of `exp(|x|)`, which is finite a little longer than the whole, and half of `exp(-|x|)`."""
    root = exp(abs(x) * 0.5)
    return root * 0.5 * root, 0.5 / (root * root)


def sinh(x: Register) -> Register:
    """Within 6 ulp."""
    if x.dtype is not F32:
        return x.apply("math.sinh")
    large, small = _halved_exponentials(x)
    return (abs(x) < 1.0).select(x * _polynomial(x * x, _SINH), _with_sign_of(large - small, x))


def cosh(x: Register) -> Register:
    """Within 6 ulp."""
    if x.dtype is not F32:
        return x.apply("math.cosh")
    large, small = _halved_exponentials(x)
    return large + small


def _inverse_hyperbolic(size: Register, excess: Register) -> Register:
    """`log(1 + excess)`, where that sum tends to `2 * size`."""
    is_huge = size > _HUGE
    return log1p(is_huge.select(size, excess)) + is_huge.select(size.like(math.log(2)), 0.0)


def asinh(x: Register) -> Register:
    """Within 5 ulp."""
    if x.dtype is not F32:
        return x.apply("math.asinh")
    excess = abs(x) + x * x / (1.0 + x.fma(x, 1.0).apply("math.sqrt"))
    return _with_sign_of(_inverse_hyperbolic(abs(x), excess), x)


def acosh(x: Register) -> Register:
    """Within 5 ulp."""
    if x.dtype is not F32:
        return x.apply("math.acosh")
    excess = x - 1.0 + ((x - 1.0) * (x + 1.0)).apply("math.sqrt")
    return (x >= 1.0).select(_inverse_hyperbolic(x, excess), math.nan)


def atanh(x: Register) -> Register:
    """Within 5 ulp."""
    if x.dtype is not F32:
        return x.apply("math.atanh")
    return _with_sign_of(0.5 * log1p(2.0 * (abs(x) / (1.0 - abs(x)))), x)
