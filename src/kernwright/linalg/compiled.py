"""JIT-compiles an elementwise formula of rows' inner products into one fused SIMD loop.

The loop skips zeros and keeps intermediate values in registers. LLVM compiles it in a tenth of a second.
Numba took four seconds over a similar loop, too long for a fit under a time limit.
"""

import ctypes
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from typing import Any

import llvmlite.binding as llvm
import torch
from llvmlite import ir
from numpy.polynomial import Chebyshev, Polynomial
from torch import Tensor

_FRACTION_BITS, _BIAS = 52, 1023
_ROUNDER = 1.5 * 2.0**_FRACTION_BITS  # Adding it leaves the nearest integer in the low bits.
_BELOW_ROOT_2 = round((2 - math.sqrt(2)) * 2**_FRACTION_BITS)  # Carries into the exponent from √2 up.
_FUSED = ("contract",)  # Allows fused multiply-add.

_INT, _FLOAT = ir.IntType(64), ir.DoubleType()
_ZERO, _ONE = _INT(0), _INT(1)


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


class Loop:
    """Machine code for `formula`, whose arguments are `products` inner products, then `numbers` scalars."""

    def __init__(self, formula: Callable[..., Any], products: int, numbers: int) -> None:
        llvm.check_jit_execution()
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        features = llvm.get_host_cpu_features()
        self.lanes = 32 if features.get("avx512f") else 16  # Four registers, whose work then overlaps.
        target = llvm.Target.from_triple(llvm.get_process_triple())
        machine = target.create_target_machine(llvm.get_host_cpu_name(), features.flatten(), jit=True)
        source = _Emitter(products, self.lanes).module(formula, numbers)
        self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(str(source)), machine)
        self.engine.finalize_object()
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 9, *[ctypes.c_int64] * 3)
        self.run = signature(self.engine.get_function_address("block"))  # ctypes releases the GIL.

    def __call__(self, a: Tensor, b: Tensor, widths: Sequence[int], numbers: Sequence[float]) -> Tensor:
        """The block (n, m) for float64 rows. Each inner product takes the next `widths[k]` columns."""
        (n, width), m = a.shape, len(b)
        if not width == b.shape[1] == sum(widths):
            raise ValueError(f"Rows of {width} and {b.shape[1]} columns do not have the spans {widths}.")
        bounds, out = torch.tensor([0, *accumulate(widths)]), a.new_empty(n, m + -m % self.lanes)
        given = (a.contiguous(), b.contiguous(), bounds, a.new_tensor(numbers), out)
        listed = (a.new_empty(n * width), bounds.new_empty(n * width), bounds.new_zeros(n * len(widths) + 1))
        arrays = (*given, *listed, a.new_empty(width, self.lanes))
        self.run(*(array.data_ptr() for array in arrays), n, m, width)
        return out[:, :m]


class _Emitter:
    """Emits the LLVM IR of the function that `Loop` calls.

    That function packs `a` in a CSR-like sparse format. It then transposes `lanes` rows of `b` at a time into
    a `tile`, one row per SIMD lane, and multiplies every row of `a` with that tile.
    """

    def __init__(self, products: int, lanes: int) -> None:
        self.products, self.lanes, self.vector = products, lanes, ir.VectorType(_FLOAT, lanes)
        arrays = [ir.PointerType()] * 9
        function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), arrays + [_INT] * 3), "block")
        self.a, self.b, self.bounds, self.numbers, self.out = function.args[:5]
        self.entries, self.columns, self.starts, self.tile, self.n, self.m, self.width = function.args[5:]
        self.code = ir.IRBuilder(function.append_basic_block())

    def module(self, formula: Callable[..., Any], numbers: int) -> ir.Module:
        code, lanes = self.code, _INT(self.lanes)
        given = [self._broadcast(self._read(self.numbers, _INT(k))) for k in range(numbers)]
        tiles = code.sdiv(code.add(self.m, _INT(self.lanes - 1)), lanes)

        def through_tile(tile: ir.Value) -> None:
            def finish_row(row: ir.Value) -> None:
                values = formula(*(self._product(row, span) for span in range(self.products)), *given)
                self._write(values.value, self.out, self._flat(row, tiles, tile))

            self._each(lanes, lambda lane: self._fill_lane(self._flat(tile, lanes, lane), lane))
            self._each(self.n, finish_row)

        self._each(code.mul(self.n, _INT(self.products)), self._pack_nonzeros)
        self._each(tiles, through_tile)
        code.ret_void()
        return code.module

    def _pack_nonzeros(self, run: ir.Value) -> None:
        """Pack the nonzeros of one span of one row, without branching: the next entry overwrites a 0."""
        code = self.code
        row, span = code.sdiv(run, _INT(self.products)), code.srem(run, _INT(self.products))

        def note(column: ir.Value, count: ir.Value) -> ir.Value:
            entry = self._read(self.a, self._flat(row, self.width, column))
            self._write(entry, self.entries, count)
            self._write(column, self.columns, count)
            return code.add(count, code.zext(code.fcmp_unordered("!=", entry, _FLOAT(0)), _INT))

        count = self._fold(*self._range(self.bounds, span), self._read(self.starts, run, _INT), note)
        self._write(count, self.starts, code.add(run, _ONE))

    def _fill_lane(self, row: ir.Value, lane: ir.Value) -> None:
        """Copy a row of `b` into a lane of the tile. The last row of `b` pads the final tile."""
        code = self.code
        row = code.select(code.icmp_signed("<", row, self.m), row, code.sub(self.m, _ONE))

        def copy(column: ir.Value) -> None:
            entry = self._read(self.b, self._flat(row, self.width, column))
            self._write(entry, self.tile, self._flat(column, _INT(self.lanes), lane))

        self._each(self.width, copy)

    def _product(self, row: ir.Value, span: int) -> Lanes:
        """The inner products, over one span, of a row of `a` with the tile's rows."""

        def add(entry: ir.Value, total: ir.Value) -> ir.Value:
            theirs = self._read(self.tile, self._read(self.columns, entry, _INT), self.vector)
            term = self._broadcast(self._read(self.entries, entry)) * Lanes(self.code, theirs)
            return (term + Lanes(self.code, total)).value

        entries = self._range(self.starts, self._flat(row, _INT(self.products), _INT(span)))
        return Lanes(self.code, self._fold(*entries, self.vector(None), add))

    def _fold(self, start: ir.Value, stop: ir.Value, first: ir.Value, step: Callable[..., Any]) -> ir.Value:
        """Emit a loop that starts from `first` and sets value = step(index, value) for each index."""
        code, before = self.code, self.code.block
        test, body, after = (code.append_basic_block() for _ in range(3))
        code.branch(test)
        code.position_at_end(test)
        index, value = code.phi(_INT), code.phi(first.type)
        index.add_incoming(start, before)
        value.add_incoming(first, before)
        code.cbranch(code.icmp_signed("<", index, stop), body, after)
        code.position_at_end(body)
        value.add_incoming(step(index, value), code.block)
        index.add_incoming(code.add(index, _ONE), code.block)
        code.branch(test)
        code.position_at_end(after)
        return value

    def _each(self, stop: ir.Value, step: Callable[[ir.Value], object]) -> None:
        self._fold(_ZERO, stop, _ZERO, lambda index, unused: step(index) or unused)

    def _range(self, bounds: ir.Value, index: ir.Value) -> tuple[ir.Value, ir.Value]:
        return self._read(bounds, index, _INT), self._read(bounds, self.code.add(index, _ONE), _INT)

    def _flat(self, row: ir.Value, width: ir.Value, column: ir.Value) -> ir.Value:
        return self.code.add(self.code.mul(row, width), column)

    def _read(self, array: ir.Value, index: ir.Value, kind: ir.Type = _FLOAT) -> ir.Value:
        return self.code.load(self.code.gep(array, [index], source_etype=kind), typ=kind, align=8)

    def _write(self, value: ir.Value, array: ir.Value, index: ir.Value) -> None:
        self.code.store(value, self.code.gep(array, [index], source_etype=value.type), align=8)

    def _broadcast(self, number: ir.Value) -> Lanes:
        return Lanes.filled(self.code, number, self.lanes)
