# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-calls
"""Vectors of complex numbers for numba, which has none of its own. All the LLVM code is in this file.

Compiled code calls the functions marked `@_intrinsic` without their first argument, and adds and multiplies
what they return. Addresses and strides are plain integers, in bytes.
"""

import operator
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import lower_builtin, models, register_jitable, register_model

from labctl.optics.fused.factors import RADICES
from labctl.optics.fused.processor import LANES, SAMPLE_BYTES, VECTOR_BYTES

_FLOAT = ir.FloatType()
_INDEX = ir.IntType(32)
_VECTOR = ir.VectorType(_FLOAT, LANES)
_PAIR = ir.LiteralStructType([_VECTOR, _VECTOR])
# Products and sums may be fused. NaN and infinity keep their meaning.
_FLAGS = ("contract", "reassoc", "nsz")


class _SampleType(types.Type):
    """One complex number in each lane."""


_SAMPLE = _SampleType("labctl_sample")
_INT = types.int64
register_model(_SampleType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _PAIR))


@dataclass
class _Sample:
    """A sample while code is being written: arithmetic on it appends instructions to `builder`."""

    builder: Any
    real: Any
    imag: Any

    def __add__(self, other):
        add = self.builder.fadd
        real = add(self.real, other.real, flags=_FLAGS)
        return _Sample(self.builder, real, add(self.imag, other.imag, flags=_FLAGS))

    def __sub__(self, other):
        subtract = self.builder.fsub
        real = subtract(self.real, other.real, flags=_FLAGS)
        return _Sample(self.builder, real, subtract(self.imag, other.imag, flags=_FLAGS))

    def __mul__(self, other):
        times_i = _Sample(self.builder, self.builder.fneg(self.imag), self.real)
        if other.imag == 0:
            return self._scaled(other.real)
        if other.real == 0:
            return times_i._scaled(other.imag)
        return self._scaled(other.real) + times_i._scaled(other.imag)

    def conjugate(self):
        return _Sample(self.builder, self.real, self.builder.fneg(self.imag))

    def _scaled(self, factor):
        if isinstance(factor, float):
            factor = _VECTOR([factor] * LANES)
        real = self.builder.fmul(self.real, factor, flags=_FLAGS)
        return _Sample(self.builder, real, self.builder.fmul(self.imag, factor, flags=_FLAGS))


def inlined(function) -> Any:
    """Marks a function that only compiled code calls. It is compiled as a part of its caller."""
    return register_jitable(error_model="numpy", _nrt=False)(function)


def _intrinsic(result, *arguments, called_as=None) -> Any:
    """Makes a function that writes LLVM code callable from numba, with these numba types."""

    def register(write):
        def lower(context, builder, signature, values):
            given = []
            for kind, value in zip(arguments, values, strict=True):
                if kind is _SAMPLE:
                    value = _Sample(builder, builder.extract_value(value, 0), builder.extract_value(value, 1))
                given.append(value)
            made = write(builder, *given)
            if result is _SAMPLE:
                return cgutils.make_anonymous_struct(builder, [made.real, made.imag])
            return context.get_dummy_value() if made is None else made

        function = called_as or write
        template = type("Signature", (ConcreteTemplate,), {"key": function, "cases": [result(*arguments)]})
        infer_global(function, types.Function(template))
        lower_builtin(function, *arguments)(lower)
        return write

    return register


def _moved(builder, address, count, stride=1):
    """Returns `address + count * stride`. The last two may be constants or values of the compiled code."""
    factors = [address.type(each) if isinstance(each, int) else each for each in (count, stride)]
    return builder.add(address, builder.mul(*factors))


def _read(builder, address, kind=_VECTOR):
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=4)


def _write(builder, address, value):
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=4)


def _shuffled(builder, first, second, order):
    return builder.shuffle_vector(first, second, ir.VectorType(_INDEX, LANES)(list(order)))


def _in_every_lane(builder, number):
    vector = builder.insert_element(_VECTOR(None), number, _INDEX(0))
    return _shuffled(builder, vector, vector, [0] * LANES)


def _zipped(builder, first, second):
    """Returns two vectors that hold first[0], second[0], first[1], second[1] and so on."""
    order = [lane // 2 + LANES * (lane % 2) for lane in range(2 * LANES)]
    return [_shuffled(builder, first, second, half) for half in (order[:LANES], order[LANES:])]


_intrinsic(_SAMPLE, _SAMPLE, _SAMPLE, called_as=operator.add)(lambda builder, left, right: left + right)
_intrinsic(_SAMPLE, _SAMPLE, _SAMPLE, called_as=operator.mul)(lambda builder, left, right: left * right)


@_intrinsic(_SAMPLE, _SAMPLE)
def conjugate(builder, sample):
    """Returns the complex conjugate of a sample."""
    return sample.conjugate()


@_intrinsic(_SAMPLE)
def zero(builder):
    """Returns a sample of zeros."""
    return _Sample(builder, _VECTOR(None), _VECTOR(None))


@_intrinsic(_SAMPLE, _SAMPLE, types.float32)
def scaled(builder, sample, number):
    """Returns a sample times one real number."""
    return sample._scaled(_in_every_lane(builder, number))


@_intrinsic(_SAMPLE, _SAMPLE, _SAMPLE)
def real_products(builder, left, right):
    """Returns the products of two samples that each stand for `2 * LANES` real numbers."""
    return _Sample(builder, left._scaled(right.real).real, left._scaled(right.imag).imag)


@_intrinsic(_INT, types.CPointer(types.float32))
def address_of(builder, pointer):
    """Returns the address of a float32 array."""
    return builder.ptrtoint(pointer, ir.IntType(64))


@_intrinsic(_SAMPLE, _INT)
def load(builder, address):
    """Returns the sample of a strip that is at `address`."""
    return _Sample(builder, _read(builder, address), _read(builder, _moved(builder, address, VECTOR_BYTES)))


@_intrinsic(types.void, _INT, _SAMPLE)
def store(builder, address, sample):
    """Writes a sample of a strip."""
    _write(builder, address, sample.real)
    _write(builder, _moved(builder, address, VECTOR_BYTES), sample.imag)


@_intrinsic(_SAMPLE, _INT)
def load_complex(builder, address):
    """Returns `LANES` neighbouring values of a complex64 array as a sample."""
    mixed = load(builder, address)
    real = _shuffled(builder, mixed.real, mixed.imag, range(0, 2 * LANES, 2))
    return _Sample(builder, real, _shuffled(builder, mixed.real, mixed.imag, range(1, 2 * LANES, 2)))


@_intrinsic(types.void, _INT, _SAMPLE)
def store_complex(builder, address, sample):
    """Writes a sample as `LANES` neighbouring values of a complex64 array."""
    store(builder, address, _Sample(builder, *_zipped(builder, sample.real, sample.imag)))


@_intrinsic(_SAMPLE, _INT)
def load_real(builder, address):
    """Returns `LANES` neighbouring values of a float32 array as a sample."""
    return _Sample(builder, _read(builder, address), _VECTOR(None))


@_intrinsic(types.void, _INT, _SAMPLE)
def store_real(builder, address, sample):
    """Writes a sample's real parts as `LANES` neighbouring values of a float32 array."""
    _write(builder, address, sample.real)


@_intrinsic(_SAMPLE, _INT)
def broadcast(builder, address):
    """Returns a sample that has the complex64 number at `address` in every lane."""
    real = _read(builder, address, _FLOAT)
    imag = _read(builder, _moved(builder, address, 4), _FLOAT)
    return _Sample(builder, _in_every_lane(builder, real), _in_every_lane(builder, imag))


@_intrinsic(_INT, _INT)
def load_integer(builder, address):
    """Returns the 32-bit integer at `address`."""
    return builder.sext(_read(builder, address, _INDEX), address.type)


@_intrinsic(_INT, _INT)
def count_up(builder, address):
    """Adds 1 to a 64-bit counter that threads share, and returns what it held before."""
    counter = builder.inttoptr(address, address.type.as_pointer())
    return builder.atomic_rmw("add", counter, address.type(1), "acq_rel")


@_intrinsic(_INT, _INT)
def read_count(builder, address):
    """Returns such a counter. All that the threads wrote before they counted can then be read."""
    return builder.load_atomic(builder.inttoptr(address, address.type.as_pointer()), "acquire", 8)


@_intrinsic(types.void, _INT, _INT, _INT)
def copy_bytes(builder, source, target, count):
    """Copies `count` bytes."""
    source_pointer = builder.inttoptr(source, cgutils.voidptr_t)
    cgutils.raw_memcpy(builder, builder.inttoptr(target, cgutils.voidptr_t), source_pointer, count, 1)


@_intrinsic(types.void, _INT, _INT)
def transpose(builder, source, target):
    """Copies one vector from each of `LANES` consecutive samples, with samples and lanes exchanged."""
    vectors = [_read(builder, _moved(builder, source, row, SAMPLE_BYTES)) for row in range(LANES)]
    # Zipping the first half of the rows with the second, log2(LANES) times over, transposes them.
    for _ in range(LANES.bit_length() - 1):
        halves = zip(vectors[: LANES // 2], vectors[LANES // 2 :], strict=True)
        vectors = [vector for pair in halves for vector in _zipped(builder, *pair)]
    for row, vector in enumerate(vectors):
        _write(builder, _moved(builder, target, row, SAMPLE_BYTES), vector)


def stage_of(butterfly, padded=False) -> Any:
    """Returns an intrinsic that applies one of the functions of `butterflies.py` all along a strip.

    Its arguments are `radix, source, target, factors, count, spacing, blocks, filled`. The strip at `target`
    has `blocks` blocks of `radix * count` samples. Each block has `count` butterflies, whose `radix` samples
    lie `count` apart. A butterfly's row of `factors` is its number in the block, plus `spacing` for each
    block before. If `padded`, the samples are read from `source`, and are zero from the `filled`-th on.
    """

    def one_butterfly(builder, radix, source, target, factors, count, first, filled):
        places = [_moved(builder, first, leg, count) for leg in range(radix)]
        values = []
        for place in places:
            address = _moved(builder, source if padded else target, place, SAMPLE_BYTES)
            if padded:
                zeros = builder.ptrtoint(_zeros(builder.module), address.type)
                address = builder.select(builder.icmp_signed("<", place, filled), address, zeros)
            values.append(load(builder, address))
        row = [broadcast(builder, _moved(builder, factors, leg, 8)) for leg in range(radix)]
        for place, value in zip(places, butterfly(values, row), strict=True):
            store(builder, _moved(builder, target, place, SAMPLE_BYTES), value)

    @_intrinsic(types.void, *[_INT] * 8)
    def stage(builder, chosen, source, target, factors, count, spacing, blocks, filled):
        for radix in RADICES:
            with (
                builder.if_then(builder.icmp_signed("==", chosen, chosen.type(radix))),
                cgutils.for_range(builder, blocks) as block,
                cgutils.for_range(builder, count) as within,
            ):
                first = _moved(builder, within.index, builder.mul(block.index, count), radix)
                row = _moved(builder, factors, _moved(builder, within.index, block.index, spacing), 8 * radix)
                one_butterfly(builder, radix, source, target, row, count, first, filled)

    return stage


def _zeros(module):
    return module.globals.get("zeros") or cgutils.global_constant(module, "zeros", _PAIR(None))
