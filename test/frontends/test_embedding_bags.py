"""Row-wise quantized tables, and keeping an op whole."""

import pytest
import torch
from torch.nn import functional

import pipeline
from frontends.harness import Function, check, check_on_device, floats, imported, integers, op_counts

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


def test_keep_lasts_for_one_compilation():
    imported(three_keepable_ops(), IDS, keep=["embedding_bag_byte_unpack", "softmax"])
    assert op_counts(check(three_keepable_ops(), IDS))["func.call"] == 0


def test_an_unknown_name_lists_the_valid_ones():
    with pytest.raises(pipeline.UsageError, match=r"'gelu'.*embedding_bag_byte_unpack.*layer_norm, softmax"):
        imported(three_keepable_ops(), IDS, keep=["gelu"])
