"""The sizes of the call at hand, inside a kernel.

A kernel numbers only the *items* that the call needs, without gaps, and `place` finds each in the padded
tensor. With 3 rows padded to 4 in each batch, items 0, 1, 2, 3 lie at 0, 1, 2, 4.
"""

from collections.abc import Callable, Sequence

from pipeline_ir import sizes
from pipeline_ir.sizes import Dim, Extent, Size, Symbol
from pipeline_kernels._analysis.index import Index, Point, flatten, unflatten
from pipeline_kernels._codegen.builder import KernelBuilder
from pipeline_kernels._codegen.registers import Reg


class CallSizes:
    def __init__(self, b: KernelBuilder, load: Callable[[int], Reg]) -> None:
        """`load` gives the size in a slot."""
        self.b, self._load = b, load

    def size(self, size: Dim) -> Reg:
        b = self.b

        def floor_divide(dividend: Reg, divisor: Reg) -> Reg:
            quotient = dividend / divisor
            return (quotient * divisor > dividend).select(quotient - 1, quotient)

        ops = {"+": Reg.__add__, "-": Reg.__sub__, "*": Reg.__mul__, "//": floor_divide}
        ops |= {
            "min": lambda x, y: b.apply("arith.minsi", x, y),
            "max": lambda x, y: b.apply("arith.maxsi", x, y),
        }
        result: Reg = sizes.fold(
            size, lambda x: self._load(x.slot) if isinstance(x, Symbol) else b.constant(x), ops
        )
        return result

    def limit(self, count: Dim, most: int) -> Reg | None:
        """Where a loop of `most` iterations stops, if only `count` are needed. None if all always are."""
        count = sizes.minimum(count, most)
        return None if count == most else self.size(count)

    def below(self, index: Index, limit: Dim) -> Reg:
        """`index < limit`. Against `4 * n` it tests `index // 4 < n`, which four neighbours share."""
        if not isinstance(limit, Size) or index.high < sizes.least(limit):
            return self.b.below(index, sizes.least(limit))
        factor = sizes.fixed_factor(limit)
        return self.b.index(index // factor) < self.size(limit // factor)

    def unflatten(self, number: Index, counts: Sequence[Dim]) -> Point:
        """The point at a row-major position in a shape of the call's sizes. One past the end gives any point.

        Constant factors of a size are divided out symbolically, so that alignment can still be proved.
        """
        if not any(isinstance(count, Size) for count in counts):
            return unflatten(number, counts)
        b, digits = self.b, list[Index]()
        for n, count in reversed(list(enumerate(counts))):
            factor = max(sizes.fixed_factor(count), 1)
            digit, number, radix = number % factor, number // factor, sizes.maximum(count // factor, 1)
            if isinstance(radix, Size) and n:
                whole, divisor = b.index(number), self.size(radix)
                quotient = b.apply("arith.divui", whole, divisor)
                digit += b.bind(whole - quotient * divisor, sizes.most(radix)) * factor
                number = b.bind(quotient, number.high // sizes.least(radix) + 1)
            elif isinstance(radix, Size):
                last = b.apply("arith.minui", b.index(number), self.size(radix - 1))
                digit += b.bind(last, sizes.most(radix)) * factor
            digits.append(digit)
        return tuple(reversed(digits))

    def from_end(self, index: Index, count: Dim) -> Index:
        if not isinstance(count, Size):
            return Index(count - 1) - index
        return self.b.bind(self.size(count - 1) - self.b.index(index), sizes.most(count))

    def place(self, extent: Extent, item: Index) -> Index:
        """The position of an extent's item on the padded axis. An item past the last gets one in bounds."""
        if extent.is_prefix:
            return item.clamp(0, extent.padded - 1)
        subaxes = zip(self.unflatten(item, extent.shape), extent.padded_shape, strict=True)
        return flatten([index.clamp(0, padded - 1) for index, padded in subaxes], extent.padded_shape)

    def has(self, extent: Extent, item: Index) -> Reg:
        """Whether to store an item. Where all padding is at the end, storing some of that does no harm."""
        return self.below(item, extent.padded if extent.is_prefix else extent.valid)
