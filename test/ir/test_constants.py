import gc

import ml_dtypes
import numpy as np
import pytest
from torch_mlir import ir

from pipeline_errors import ModelError
from pipeline_ir import constants
from pipeline_ir.constants import borrow_array, make_attribute, read_attribute

NARROW = [
    ml_dtypes.int2,
    ml_dtypes.int4,
    ml_dtypes.float4_e2m1fn,
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.bfloat16,
]


@pytest.fixture(autouse=True)
def context():
    with ir.Context(), ir.Location.unknown():
        yield


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.int64, np.float16, np.float32, *NARROW])
@pytest.mark.parametrize("shape", [(), (1,), (3, 5), (300, 701), (0, 4)])
def test_arrays_survive_a_round_trip(dtype, shape):
    array = np.asarray(np.random.default_rng(0).integers(-2, 2, shape)).astype(dtype)
    for source in (array, np.broadcast_to(np.array(-1).astype(dtype), shape)):
        result = read_attribute(make_attribute(source))
        assert result.dtype == dtype
        np.testing.assert_array_equal(result.astype(float), source.astype(float), strict=True)


def test_parsed_four_bit_integers_keep_their_sign():
    attribute = ir.Attribute.parse("dense<[1, -2, 7, -8]> : tensor<4xi4>")
    assert read_attribute(attribute).astype(int).tolist() == [1, -2, 7, -8]


def test_a_resource_is_read():
    array = np.arange(1000, dtype=np.float32)
    tensor = ir.RankedTensorType.get([1000], ir.F32Type.get())
    attribute = ir.DenseResourceElementsAttr.get_from_buffer(array, "w", tensor)
    np.testing.assert_array_equal(read_attribute(attribute), array)


def test_an_elided_resource_is_refused_by_name():
    with pytest.raises(ModelError, match="__elided__"):
        read_attribute(ir.Attribute.parse("dense_resource<__elided__> : tensor<4xi8>"))


def test_a_borrowed_array_is_not_copied_and_goes_with_its_context():
    array = np.arange(12, dtype=np.float16).reshape(3, 4).copy()
    with ir.Context(), ir.Location.unknown():
        found = read_attribute(borrow_array(array))
    np.testing.assert_array_equal(found, array, strict=True)
    assert np.shares_memory(found, array)
    # Were it still known, an attribute of a later context at the same address would be taken for it.
    gc.collect()
    assert not any(np.shares_memory(borrowed, array) for borrowed in constants._BORROWED.values())
