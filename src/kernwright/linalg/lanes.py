"""SIMD vectors of float64 in LLVM IR, with the few tensor methods that kernel formulas use."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from llvmlite import ir
from numpy.polynomial import Chebyshev, Polynomial

_FRACTION_BITS, _BIAS = 52, 1023
_ROUNDER = 1.5 * 2.0**_FRACTION_BITS  # Adding it leaves the nearest integer in the low bits.
_BELOW_ROOT_2 = round((2 - math.sqrt(2)) * 2**_FRACTION_BITS)  # Carries into the exponent from √2 up.
_FUSED = ("contract",)  # Allows fused multiply-add.


def _economized(taylor: list[float], low: float, high: float, terms: int) -> list[float]:
    """Chebyshev economization: approximate a power series on [low, high] with fewer `terms`."""
    shorter = Polynomial(taylor).convert([low, high], Chebyshev).truncate(terms)
    return shorter.convert(kind=Polynomial).coef.astype(float).tolist()


_EXP2 = _economized([math.log(2) ** k / math.factorial(k) for k in range(16)], -0.5, 0.5, 11)
_LOG2 = _economized([2 / math.log(2) / (2 * k + 1) for k in range(12)], 0, 0.03, 7)  # See `Lanes.log2`.


@dataclass(frozen=True)
class Lanes:
    """A SIMD vector. Each operation emits its instructions and returns a new vector. NaN propagates."""

    code: ir.IRBuilder
    value: ir.Value

    @classmethod
    def filled(cls, code: ir.IRBuilder, number: ir.Value, count: int) -> "Lanes":
        """`count` copies of one number."""
        blank, first = ir.VectorType(number.type, count)(ir.Undefined), ir.IntType(32)(0)
        one = code.insert_element(blank, number, first)
        return cls(code, code.shuffle_vector(one, blank, ir.VectorType(first.type, count)(None)))

    def __add__(self, other: "Lanes | float") -> "Lanes":
        return self._of(self.code.fadd(self.value, self._lifted(other), flags=_FUSED))

    def __mul__(self, other: "Lanes | float") -> "Lanes":
        return self._of(self.code.fmul(self.value, self._lifted(other), flags=_FUSED))

    def __sub__(self, other: "Lanes") -> "Lanes":
        return self._of(self.code.fsub(self.value, other.value))

    def __truediv__(self, other: "Lanes") -> "Lanes":
        return self._of(self.code.fdiv(self.value, other.value))

    def __gt__(self, other: float) -> "Lanes":
        holds = self.code.fcmp_ordered(">", self.value, self._lifted(other))
        return self._of(self.code.select(holds, self._lifted(1.0), self._lifted(0.0)))

    def clamp(self, min: float | None = None, max: float | None = None) -> "Lanes":
        value = self.value
        for past, bound in (("<", min), (">", max)):
            if bound is not None:
                limit = self._lifted(bound)
                value = self.code.select(self.code.fcmp_ordered(past, value, limit), limit, value)
        return self._of(value)

    def exp2(self) -> "Lanes":
        """For numbers within ±1,000."""
        shifted = self + _ROUNDER
        scale = self._power_of_2(self.code.add(shifted._bits(), self._ints(_BIAS)))
        return (self - (shifted + -_ROUNDER))._series(_EXP2) * scale

    def log2(self) -> "Lanes":
        """For numbers from 1e-300 to 1e300. Near 1, log2((1 + s) / (1 - s)) / s is a series in s²."""
        code = self.code
        biased = code.lshr(code.add(self._bits(), self._ints(_BELOW_ROOT_2)), self._ints(_FRACTION_BITS))
        rounder = self._of(self._lifted(_ROUNDER))
        exponent = self._of(code.bitcast(code.or_(biased, rounder._bits()), self.value.type))
        near_1 = self * self._power_of_2(code.sub(self._ints(2 * _BIAS), biased))
        s = (near_1 + -1.0) / (near_1 + 1.0)
        return s * (s * s)._series(_LOG2) + (exponent + -(_ROUNDER + _BIAS))

    def _series(self, terms: Sequence[float]) -> "Lanes":
        """A polynomial of even degree, by second-order Horner's rule, which halves the dependency chain."""
        square, known = self * self, [self._of(self._lifted(term)) for term in terms]
        pairs = [self * odd + even for even, odd in zip(known[::2], known[1::2], strict=False)]
        return reduce(lambda total, pair: total * square + pair, reversed(pairs), known[-1])

    def _power_of_2(self, biased: ir.Value) -> "Lanes":
        bits = self.code.shl(biased, self._ints(_FRACTION_BITS))
        return self._of(self.code.bitcast(bits, self.value.type))

    def _bits(self) -> ir.Value:
        return self.code.bitcast(self.value, self._ints(0).type)

    def _ints(self, number: int) -> ir.Value:
        return ir.VectorType(ir.IntType(64), self.value.type.count)(number)

    def _lifted(self, other: "Lanes | float") -> ir.Value:
        return other.value if isinstance(other, Lanes) else self.value.type(float(other))

    def _of(self, value: ir.Value) -> "Lanes":
        return Lanes(self.code, value)
