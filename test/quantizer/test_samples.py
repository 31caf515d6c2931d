"""Calibration data, in the forms that users have it."""

import itertools
import re
import tracemalloc

import numpy as np
import pytest
import torch
from torch_mlir import ir

from pipeline import InputError, UsageError
from pipeline._driver.quantizing import samples as reading
from pipeline._driver.quantizing.samples import read_samples

X = np.arange(80, dtype=np.float32).reshape(10, 8)
IDS = np.arange(60).reshape(10, 6)


def function(name, sizes="", **inputs):
    """Each input is a type, or a type and its shape in a call."""
    ports = []
    for key, given in inputs.items():
        type_, *shape = given if isinstance(given, tuple) else (given,)
        extra = f", pipeline.shape = {shape}".replace("'", '"') if shape else ""
        ports.append(f'%{key}: tensor<{type_}> {{pipeline.name = "{key}"{extra}}}')
    return f"func.func @{name}({', '.join(ports + [sizes] * bool(sizes))}) {{ return }}"


FIXED = function("main", x="2x8xf32")
TEXT = function(
    "main",
    '%sizes: tensor<2xi32> {pipeline.sizes = [["rows", 1, 4], ["length", 1, 16]]}',
    ids=("4x16xi64", "s0", "s1"),
    mask=("4x16xi1", "s0", "s1"),
)
TWO = function("encode", x="2x8xf32") + function("decode", x="2x8xf32", step="i64")


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda data, text=FIXED: read_samples(data, ir.Module.parse(text, ir.Context()))


def saved(*positional, save=np.savez, **named):
    save("data.npz", *positional, **named)
    return "data.npz"


def reusing_its_buffer():
    buffer = np.empty((1, 8), np.float32)
    for row in X:
        buffer[:] = row
        yield buffer


def loader(batch_size):
    return torch.utils.data.DataLoader(
        torch.utils.data.TensorDataset(torch.tensor(X), torch.arange(10)), batch_size
    )


FORMS = {
    "batch axis": lambda: saved(x=X),
    "extra axis": lambda: saved(x=X.reshape(5, 2, 8)),
    "positional, with labels": lambda: saved(X, np.arange(10)),
    "unused objects": lambda: saved(x=X, notes=np.array([{}])),
    "compressed doubles": lambda: saved(x=X.astype(">f8"), save=np.savez_compressed),
    "fortran": lambda: saved(x=np.asfortranarray(X)),
    "one array": lambda: X,
    "one tensor that needs grad": lambda: torch.tensor(X, requires_grad=True),
    "one mapping": lambda: {"x": X},
    "batches": lambda: list(X.reshape(5, 2, 8)),
    "a tuple of batches": lambda: tuple(X.reshape(5, 2, 8)),
    "rows": lambda: iter(X),
    "lists of numbers": lambda: X.reshape(5, 2, 8).tolist(),
    "reused buffer": reusing_its_buffer,
    "loader": lambda: loader(3),
    "data set": lambda: loader(1).dataset,
    "a list by input": lambda: {"x": list(torch.tensor(X, requires_grad=True))},
    "a list by entry": lambda: {"main": list(X.reshape(5, 2, 8))},
    "by entry": lambda: [{"main": (X[:4],)}, {"main": {"x": X[4:]}}],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_calls(read, form):
    samples = read(FORMS[form]())
    for _ in range(2):
        assert [sample.entry for sample in samples] == ["main"] * 5
        inputs = np.stack([sample.inputs[0] for sample in samples])
        np.testing.assert_array_equal(inputs, X.reshape(5, 2, 8), strict=True)
        samples[0].inputs[0][:] = -1
    assert [sample.inputs[0][0, 0] for sample in samples[1::2]] == [16, 48]


def test_a_short_last_batch_is_filled_from_the_one_before(read):
    assert [sample.inputs[0][:, 0].tolist() for sample in read(X[:5])] == [[0, 8], [16, 24], [32, 16]]


def test_ranges_take_the_largest_batches_and_any_length(read):
    tokens = {"ids": IDS.astype(np.int32), "token_type_ids": IDS, "mask": IDS % 2}
    samples = read([tokens, {"mask": [[1, 1, 0]], "ids": [[7, 8, 9]]}], TEXT)
    assert [sample.inputs[0].shape for sample in samples] == [(4, 6), (4, 6), (2, 6), (1, 3)]
    for array, expected in zip(samples[2].inputs, (IDS[8:], IDS[8:] % 2 == 1), strict=True):
        np.testing.assert_array_equal(array, expected, strict=True)
    assert len(read((IDS, IDS % 2), TEXT)) == 3


def test_entry_points_take_turns(read):
    samples = read(saved(**{"encode/x": X[:4], "decode/x": X[:8], "decode/step": np.arange(4)}), TWO)
    assert [sample.entry for sample in samples] == ["encode", "decode", "decode"] * 2
    assert samples[-1].inputs[1].shape == () and samples[-1].inputs[1] == 3
    iterables = {"encode": iter([X[:2], X[2:4]]), "decode": [(X[:2], 5)]}
    assert [sample.entry for sample in read(iterables, TWO)] == ["encode", "decode", "encode"]
    assert [sample.entry for sample in read([(X[:2], 5), X[:2]], TWO)] == ["decode", "encode"]


def spoiled(number):
    return np.where(X == 60, number, X.astype(np.float64))


REFUSALS = {
    "the calibration data is empty": (FIXED, lambda: iter(())),
    "data.npz is empty": (FIXED, lambda: saved(x=X[:0])),
    "'x' of main(x: float32[2x8]) is missing: it has no array": (FIXED, saved),
    "'x' of main(x: float32[2x8]) is missing: it has y": (FIXED, lambda: saved(y=X)),
    "sample 7 of data.npz: input 'x' has NaN": (FIXED, lambda: saved(x=spoiled(np.nan))),
    "sample 7 of the calibration data: input 'x' has infinity": (FIXED, lambda: list(spoiled(-np.inf))),
    "input 'x' has 1e+300, which is no float32": (FIXED, lambda: spoiled(1e300)),
    "input 'mask' has 2, which is no bool": (TEXT, lambda: [(IDS, IDS)]),
    "input 'x' has the wrong type: expected float32[2x8], got uint8": (FIXED, lambda: X.astype(np.uint8)),
    "input 'ids' has the wrong type": (TEXT, lambda: [(X, X > 0)]),
    "tokenize or decode it first": (FIXED, lambda: ["some text"]),
    "sample 1 of the calibration data: input 'x' has the wrong shape": (FIXED, lambda: [X, X[:, :7]]),
    "length is 20, outside its range of 1..16": (TEXT, lambda: [(np.ones((9, 20), int),) * 2]),
    "which the other sizes make 6": (TEXT, lambda: [(IDS, IDS[:, :5] > 0)]),
    "different numbers of samples: ids [10, 6], mask [9, 6]": (TEXT, lambda: [(IDS, IDS[:9] > 0)]),
    "1 row": (FIXED, lambda: X[:1]),
    "fit a and b. Name one": (function("a", x="2x8xf32") + function("b", x="2x8xf32"), lambda: X),
    "no entry point named 'encoder'": (TWO, lambda: {"encoder/x": X}),
    "not an array of numbers": (FIXED, lambda: saved(x=X.astype(object))),
    "cannot read missing.npz": (FIXED, lambda: "missing.npz"),
    "must be an iterable of inputs": (FIXED, lambda: 3),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_data_is_refused_by_name(read, message):
    text, make = REFUSALS[message]
    with pytest.raises(InputError, match=re.escape(message)):
        read(make(), text)


def test_unbounded_sizes_are_refused(read):
    with pytest.raises(UsageError, match="give --shape"):
        read(X, function("main", x="?x8xf32"))


def test_a_batch_is_named_for_its_rows(read):
    assert read(saved(X))[3].name == "samples 6 to 7 of data.npz"


@pytest.mark.parametrize("limit", ["MOST_SAMPLES", "MOST_BYTES"])
def test_an_endless_iterable_is_refused(read, monkeypatch, limit):
    monkeypatch.setattr(reading, limit, 100)
    with pytest.raises(InputError, match="past the limit of 100"):
        read(itertools.repeat(X[:2]))


def test_a_file_is_not_held_in_memory(read):
    path = saved(x=np.zeros((128, 1 << 14), np.float32))
    tracemalloc.start()
    try:
        assert len(read(path, function("main", x="1x16384xf32"))) == 128
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("count", [3, 10])
def test_each_row_of_an_axis_named_batch_is_a_sample(read, count):
    samples = read({"ids": IDS[:count], "mask": IDS[:count] > 3}, TEXT.replace("rows", "batch_size"))
    assert [sample.inputs[0].tolist() for sample in samples] == IDS[:count, None].tolist()
