"""Row-wise quantized tables, and keeping an op whole."""

import pytest
import torch
from torch.nn import functional

import pipeline
from frontends.harness import (
    Function,
    assert_close,
    check,
    check_on_device,
    floats,
    imported,
    integers,
    op_counts,
)
from support.ranges import poison

OPS = torch.ops.quantized
ROWS = 50
IDS, OFFSETS = integers(ROWS, 9), torch.tensor([0, 0, 4, 5, 9])
PADDING = IDS[1].item()


def table(kind, width):
    return getattr(OPS, f"embedding_bag_{kind}_prepack")(floats(ROWS, width))


def bag(kind):
    return getattr(OPS, f"embedding_bag_{kind}_rowwise_offsets")


@pytest.mark.parametrize(("kind", "width"), [("byte", 7), ("4bit", 6), ("2bit", 8)])
def test_unaligned_rows_with_empty_bags_and_weights(kind, width, driver):
    def function(ids, offsets, weights, rows):
        return (
            getattr(OPS, f"embedding_bag_{kind}_unpack")(rows),
            bag(kind)(rows, ids, offsets),
            bag(kind)(rows, ids.int(), offsets.int(), per_sample_weights=weights, include_last_offset=True),
        )

    check_on_device(Function(function, table(kind, width)), IDS, OFFSETS, floats(9), driver=driver)


def test_pruned_rows_count_as_zero(driver):
    def function(ids, offsets, rows, mapping):
        return bag("byte")(rows, ids, offsets, pruned_weights=True, compressed_indices_mapping=mapping)

    mapping = torch.where(torch.arange(ROWS) % 2 == 0, -1, ROWS - 1 - torch.arange(ROWS)).int()
    check_on_device(Function(function, table("byte", 8), mapping), IDS, OFFSETS, driver=driver)


@pytest.mark.parametrize("kind", ["byte", "4bit"])
def test_mean_and_max_of_a_packed_table(kind, driver):
    def function(ids, offsets, rows):
        values = getattr(OPS, f"embedding_bag_{kind}_unpack")(rows)
        return (
            functional.embedding_bag(ids, values, offsets, mode="mean", padding_idx=PADDING),
            functional.embedding_bag(ids, values, offsets, mode="max"),
        )

    rows = table(kind, 64)
    _, artifact = check_on_device(Function(function, rows), IDS, OFFSETS, driver=driver)
    assert max(buffer.size for buffer in artifact.manifest.buffers) < ROWS * 64 * 4


@pytest.mark.parametrize(
    ("ids", "offsets"),
    [(IDS + ROWS, OFFSETS), (-IDS - 1, OFFSETS), (IDS, OFFSETS + 1), (IDS, OFFSETS.flip(0))],
)
def test_a_bad_id_or_offset_is_an_error(ids, offsets, driver):
    model = Function(lambda ids, offsets, rows: bag("byte")(rows, ids, offsets), table("byte", 8))
    with pipeline.load(pipeline.compile(model, (IDS, OFFSETS), driver.target)) as loaded:
        with pytest.raises(pipeline.InputError, match="out of range"):
            loaded(ids, offsets)
        torch.testing.assert_close(loaded(IDS, OFFSETS), model(IDS, OFFSETS))


@pytest.mark.models
def test_bags_take_ranges(driver):
    def function(ids, offsets, weights, rows):
        values = OPS.embedding_bag_byte_unpack(rows)
        return (
            bag("byte")(rows, ids, offsets, per_sample_weights=weights),
            functional.embedding_bag(ids, values, offsets, mode="mean", padding_idx=PADDING),
            OPS.embedding_bag_byte_unpack(rows[ids]),
        )

    model, shapes = Function(function, table("byte", 8)), {"arr_0": [(2, 12)], "arr_2": [(2, 12)]}
    artifact = pipeline.compile(model, (IDS, OFFSETS, floats(9)), shapes=shapes | {"arr_1": [(2, 7)]})
    with pipeline.load(artifact) as loaded:
        for count, offsets in ((9, OFFSETS), (4, OFFSETS[:3]), (2, OFFSETS[:2])):
            inputs = IDS[:count], offsets, floats(count)
            assert_close(poison(loaded)(*inputs), model(*inputs))
        with pytest.raises(pipeline.InputError, match="out of range"):
            loaded(IDS[:4], OFFSETS, floats(4))


def three_keepable_ops():
    def function(ids, rows, gain):
        values = OPS.embedding_bag_byte_unpack(rows[ids])
        return functional.layer_norm(values, [8], gain, gain).softmax(-1)

    return Function(function, table("byte", 8), floats(8))


@pytest.mark.parametrize("name", ["embedding_bag_byte_unpack", "layer_norm", "softmax"])
def test_a_kept_op_is_one_call(name, driver):
    module, _ = check_on_device(three_keepable_ops(), IDS, driver=driver, keep=[name])
    assert op_counts(module)["func.call"] == 1
    assert f'pipeline.kept = "{name}"' in str(module)


@pytest.mark.models
@pytest.mark.parametrize("axis", [0, 1])
def test_a_kept_op_takes_a_range(axis, driver):
    model = Function(lambda x: functional.layer_norm(x, x.shape[axis:]).softmax(axis) * 2)
    module = imported(model, floats(5, 8), shapes={"arr_0": [(2, 9), 8]}, keep=["layer_norm", "softmax"])
    assert op_counts(module)["func.call"] == 2
    with pipeline.load(pipeline.compile(module)) as loaded:
        for rows in (9, 3):
            assert_close(poison(loaded)(floats(rows, 8)), model(floats(rows, 8)))


def test_keep_lasts_for_one_compilation():
    imported(three_keepable_ops(), IDS, keep=["embedding_bag_byte_unpack", "softmax"])
    assert op_counts(check(three_keepable_ops(), IDS))["func.call"] == 0


def test_an_unknown_name_lists_the_valid_ones():
    with pytest.raises(pipeline.UsageError, match=r"'gelu'.*embedding_bag_byte_unpack.*layer_norm, softmax"):
        imported(three_keepable_ops(), IDS, keep=["gelu"])
