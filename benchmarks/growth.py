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
import torch
from onnx import helper, numpy_helper

import pipeline
from benchmarks.table import Table

REPEATS = 3
LENGTHS, OPERANDS = (10_000, 100_000), (30, 300)
RANDOM = np.random.default_rng(0)

Case = tuple[onnx.ModelProto | torch.export.ExportedProgram, list[Any]]


def one_op(op_type: str, inputs: list[Any], known: int | list[int] | None = None, **attributes: Any) -> Case:
    """`known` is a last operand that is constant."""
    names = [f"x{position}" for position in range(len(inputs))]
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in zip(names, inputs, strict=True)
    ]
    constants = [] if known is None else [numpy_helper.from_array(np.array(known), "known")]
    results = ["y", "indices"] if op_type == "TopK" else ["y"]
    node = helper.make_node(op_type, names + [constant.name for constant in constants], results, **attributes)
    graph = helper.make_graph([node], op_type, declared, [onnx.ValueInfoProto(name="y")], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), inputs


class FunctionModule(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.function(*inputs)


def traced(function: Callable[..., Any], *inputs: Any) -> Case:
    return torch.export.export(FunctionModule(function), tuple(map(torch.from_numpy, inputs))), list(inputs)


def floats(*shape: int) -> Any:
    return RANDOM.standard_normal(shape, np.float32)


def updates(size: int, places: int) -> list[Any]:
    return [floats(size), RANDOM.integers(0, places, size), floats(size)]


def parts(count: int) -> list[Any]:
    return [floats(4, 8) for _ in range(count)]


CALLED: dict[str, Callable[[int], Case]] = {
    "ONNX top 10": lambda n: one_op("TopK", [floats(n)], [10]),
    "ONNX top half": lambda n: one_op("TopK", [floats(n)], [n // 2]),
    "ONNX cumulative sum": lambda n: one_op("CumSum", [floats(n)], 0),
    "ONNX scatter-add": lambda n: one_op("ScatterElements", updates(n, n), reduction="add"),
    "ONNX scatter-add to one element": lambda n: one_op("ScatterElements", updates(n, 1), reduction="add"),
    "PyTorch top 10": lambda n: traced(lambda x: x.topk(10), floats(n)),
    "PyTorch sort": lambda n: traced(torch.sort, floats(n)),
    "PyTorch cumulative sum": lambda n: traced(lambda x: x.cumsum(0), floats(n)),
    "PyTorch scatter-add": lambda n: traced(lambda x, i, y: x.scatter_add(0, i, y), *updates(n, n)),
    "PyTorch index-add": lambda n: traced(lambda x, i, y: x.index_add(0, i, y), *updates(n, n)),
}
LOADED: dict[str, Callable[[int], Case]] = {
    "ONNX cat, loaded and first called": lambda n: one_op("Concat", parts(n), axis=1),
    "PyTorch cat, loaded and first called": lambda n: traced(lambda *x: torch.cat(x, 1), *parts(n)),
}


def seconds(action: Callable[[], object]) -> float:
    start = time.process_time()
    action()
    return time.process_time() - start


def call(case: Case) -> float:
    with pipeline.load(pipeline.compile(case[0])) as model:
        return min(seconds(partial(model, *case[1])) for _ in range(1 + REPEATS))


def load_and_call(case: Case) -> float:
    source, inputs = case
    artifact = pipeline.compile(source)
    return min(seconds(lambda: pipeline.load(artifact, cache=False)(*inputs)) for _ in range(REPEATS))


def main() -> None:
    os.environ["MESA_SHADER_CACHE_DISABLE"] = "true"
    table = Table("Ten times the size")
    measured = [(name, LENGTHS, [call(build(size)) for size in LENGTHS]) for name, build in CALLED.items()]
    measured += [
        (name, OPERANDS, [load_and_call(build(n)) for n in OPERANDS]) for name, build in LOADED.items()
    ]
    for name, sizes, (small, large) in measured:
        times = f"{small * 1e3:,.1f} to {large * 1e3:,.1f}"
        table.rows.append(
            {"Op": name, "Size": "{:,} to {:,}".format(*sizes), "ms": times, "Ratio": large / small}
        )
    print(table.markdown())


if __name__ == "__main__":
    main()
