"""How the time of ops that could be quadratic grows with ten times the size. Time is CPU time.

python -m benchmarks.growth
"""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import pipeline
from benchmarks.table import Table

REPEATS = 3
LENGTHS, OPERANDS = (10_000, 100_000), (30, 300)
RANDOM = np.random.default_rng(0)

Case = tuple[onnx.ModelProto, list[Any]]


def one_op(op_type: str, inputs: list[Any], known: int | list[int] | None = None, **attributes: Any) -> Case:
    """`known` is a last operand that is constant."""
    names = [f"x{position}" for position in range(len(inputs))]
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in zip(names, inputs, strict=True)
    ]
    constants = [] if known is None else [numpy_helper.from_array(np.array(known), "known")]
    results = ["y", "indices"] if op_type == "TopK" else ["y"]
    node = helper.make_node(op_type, names + [each.name for each in constants], results, **attributes)
    graph = helper.make_graph([node], op_type, declared, [onnx.ValueInfoProto(name="y")], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), inputs


def floats(*shape: int) -> Any:
    return RANDOM.standard_normal(shape, np.float32)


def scatter(size: int, places: int) -> Case:
    inputs = [floats(size), RANDOM.integers(0, places, size), floats(size)]
    return one_op("ScatterElements", inputs, reduction="add")


CALLED: dict[str, Callable[[int], Case]] = {
    "top 10": lambda size: one_op("TopK", [floats(size)], [10]),
    "top half": lambda size: one_op("TopK", [floats(size)], [size // 2]),
    "cumulative sum": lambda size: one_op("CumSum", [floats(size)], 0),
    "scatter-add": lambda size: scatter(size, size),
    "scatter-add to one element": lambda size: scatter(size, 1),
}


def seconds(action: Callable[[], object]) -> float:
    start = time.process_time()
    action()
    return time.process_time() - start


def call(case: Case) -> float:
    with pipeline.load(pipeline.compile(case[0])) as model:
        return min(seconds(partial(model, *case[1])) for _ in range(1 + REPEATS))


def load_and_call(operands: int) -> float:
    source, inputs = one_op("Concat", [floats(4, 8) for _ in range(operands)], axis=1)
    artifact = pipeline.compile(source)
    return min(seconds(lambda: pipeline.load(artifact, cache=False)(*inputs)) for _ in range(REPEATS))


def main() -> None:
    os.environ["MESA_SHADER_CACHE_DISABLE"] = "true"
    table = Table("Ten times the size")
    measured = [(name, LENGTHS, [call(build(size)) for size in LENGTHS]) for name, build in CALLED.items()]
    measured.append(("cat, loaded and first called", OPERANDS, [load_and_call(each) for each in OPERANDS]))
    for name, sizes, (small, large) in measured:
        times = f"{small * 1e3:,.1f} to {large * 1e3:,.1f}"
        table.rows.append(
            {"Op": name, "Size": "{:,} to {:,}".format(*sizes), "ms": times, "Ratio": large / small}
        )
    print(table.markdown())


if __name__ == "__main__":
    main()
