"""How far a model's outputs are from those of its float original, over any number of samples."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from pipeline._artifact.manifest import TensorInfo
from pipeline._driver.quantizing.batches import Sample
from pipeline._runtime.arrays import Array
from pipeline._runtime.base_model import BaseModel, as_list
from pipeline_errors import InputError

# The results of one call, in order, by the entry point's name and their own.
Outputs = dict[tuple[str, str], Array]
# Models mask a logit with -inf, or with a number from -10,000 down, which they may also add to it.
_MASKED, _LARGEST_LOGIT = -9000, 900


@dataclass(frozen=True)
class OutputError:
    """Over all samples. Masked logits, NaNs and infinities are left out where both models have them."""

    entry: str
    name: str
    is_float: bool
    # `|actual - expected| / |expected|`, or for integers and booleans the share that differ. It is infinite
    # where only one model gives a NaN or an infinity.
    error: float
    cosine: float
    # The largest difference of one element.
    largest: float
    # The samples for which the shapes differ. An element that one model lacks counts as a zero there.
    resized: int


@dataclass
class Sums:
    """All that is kept of one output."""

    is_float: bool = True
    # For each sample, the sums of the squares of the differences and of the expected values. For integers,
    # the number that differ and the number of all.
    samples: list[tuple[float, float]] = field(default_factory=list)
    expected_squares: float = 0.0
    actual_squares: float = 0.0
    products: float = 0.0
    largest: float = 0.0
    resized: int = 0

    def add(self, expected: Array, actual: Array) -> None:
        self.is_float = "float" in expected.dtype.name
        self.resized += expected.shape != actual.shape
        expected, actual = _in_one_shape(expected, actual)
        counts = int(np.count_nonzero(expected != actual)), expected.size
        expected, actual = expected.astype(np.float64), actual.astype(np.float64)
        is_finite = np.isfinite(expected) & np.isfinite(actual)
        is_same = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
        counted = is_finite & ~_is_masked(expected, actual)
        expected, actual = expected[counted], actual[counted]
        difference = actual - expected if (is_finite | is_same).all() else np.array([math.inf])
        squares = float(difference @ difference), float(expected @ expected)
        self.samples.append(squares if self.is_float else counts)
        self.expected_squares += squares[1]
        self.actual_squares += float(actual @ actual)
        self.products += float(expected @ actual)
        self.largest = max(self.largest, float(np.abs(difference).max(initial=0)))

    @property
    def error(self) -> float:
        lost, whole = (sum(sample[n] for sample in self.samples) for n in range(2))
        share = lost / whole if whole else (math.inf if lost else 0.0)
        return math.sqrt(share) if self.is_float else share

    @property
    def cosine(self) -> float:
        norms = math.sqrt(self.expected_squares) * math.sqrt(self.actual_squares)
        if math.isinf(self.largest) or not norms:
            return float(not self.largest)
        return max(-1.0, min(1.0, self.products / norms))

    def summary(self, entry: str, name: str) -> OutputError:
        return OutputError(entry, name, self.is_float, self.error, self.cosine, self.largest, self.resized)


def outputs_of(model: BaseModel, samples: Iterable[Sample]) -> Iterator[Outputs]:
    """State starts anew, and carries from one sample to the next."""
    model.reset()
    for sample in samples:
        entry = model[sample.entry]
        try:
            # A model may change its inputs in place, and a sample may be used again.
            results = as_list(entry(*map(np.array, sample.inputs)))
        except InputError as error:
            raise InputError(f"{sample.name}: {error}") from None
        yield dict(zip(output_keys(sample.entry, entry.outputs), results, strict=True))


def output_keys(entry: str, ports: Sequence[TensorInfo]) -> list[tuple[str, str]]:
    """Outputs that share a name also get their positions."""
    names = [port.name for port in ports]
    return [(entry, name if names.count(name) == 1 else f"{name}#{n}") for n, name in enumerate(names)]


def output_errors(expected: Iterable[Outputs], actual: Iterable[Outputs]) -> list[OutputError]:
    """Outputs pair up by position, and are named as in `expected`. Only one sample is held at a time."""
    return [sums.summary(*key) for key, sums in output_sums(expected, actual).items()]


def output_sums(expected: Iterable[Outputs], actual: Iterable[Outputs]) -> dict[tuple[str, str], Sums]:
    outputs: defaultdict[tuple[str, str], Sums] = defaultdict(Sums)
    for originals, others in zip(expected, actual, strict=True):
        for (key, original), other in zip(originals.items(), others.values(), strict=True):
            outputs[key].add(original, other)
    return outputs


def worst(errors: Iterable[OutputError | Sums]) -> float:
    """The largest error of a float output, or where there is none, of any."""
    return max(((output.is_float, output.error) for output in errors), default=(False, 0.0))[1]


def _is_masked(expected: Array, actual: Array) -> Array:
    """A mask that was added keeps its logit's error. Only a gap above it tells it from a large result."""
    is_low = expected <= _MASKED
    others = np.abs(expected[~is_low])
    has_gap = others.size and others.max() < _LARGEST_LOGIT
    return is_low & np.isclose(actual, expected, rtol=1e-3 if has_gap else 0, atol=0)


def _in_one_shape(*arrays: Array) -> list[Array]:
    """Zeros follow the shorter along each axis."""
    if len({array.shape for array in arrays}) == 1:
        return list(arrays)
    if len({array.ndim for array in arrays}) > 1:
        arrays = tuple(array.ravel() for array in arrays)
    shape = np.max([array.shape for array in arrays], axis=0)
    return [np.pad(array, [(0, missing) for missing in shape - array.shape]) for array in arrays]
