"""The models that the cat rewrites are for."""

import numpy as np
import pytest

import pipeline
import zoo
from pipeline_ir.traversal import nested_ops
from support.cases import relative_error


@pytest.mark.usefixtures("driver")
@pytest.mark.parametrize(("name", "stock"), [("unet_int8", False), ("unet_x86", False), ("unet_int8", True)])
def test_no_float_cat_is_left_and_the_device_matches_pytorch(name, stock, tmp_path):
    sample, seen = zoo.build(name), []
    source = sample.program
    if stock:
        source = tmp_path / "stock.mlir"
        source.write_text(sample.stock_mlir("linalg-on-tensors"))

    def look(module):
        ops = nested_ops(module.operation)
        seen.extend(
            f"{op.name} {op.result.type.element_type}" for op in ops if op.name.endswith(("concat", "_max"))
        )

    with pipeline.load(pipeline.compile(source, hooks={"optimized": look})) as model:
        result = model(*sample.inputs)
    assert "tensor.concat i8" in seen and all(each.endswith(" i8") for each in seen)
    assert relative_error(result, np.asarray(sample.expected[0])) <= sample.bound
