"""Writes a function of TOSA or StableHLO as text, op by op, and keeps seeded inputs for it."""

from dataclasses import dataclass

import numpy as np
from torch_mlir import ir

import pipeline
from pipeline_ir.context import create_context, importing
from pipeline_ir.dtypes import dtype_of


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple
    element: str

    @property
    def type(self):
        if self.element == "shape":
            return f"!tosa.shape<{self.shape[0]}>"
        return f"tensor<{''.join(f'{size}x' for size in self.shape)}{self.element}>"


class Program:
    def __init__(self, dialect):
        self.dialect, self.random = dialect, np.random.default_rng(0)
        self.arguments, self.inputs, self.lines = [], [], []

    def draw(self, shape, element, low=None, high=None):
        """Integers include both ends of their range, and floats some halves."""
        dtype = dtype_of(element)
        if element == "i1":
            return self.random.random(shape) < 0.5
        if element.startswith(("f", "bf")):
            values = self.random.uniform(-4 if low is None else low, 4 if high is None else high, shape)
            return np.where(self.random.random(shape) < 0.3, np.ceil(values * 2) / 2, values).astype(dtype)
        low, high = np.iinfo(dtype).min if low is None else low, np.iinfo(dtype).max if high is None else high
        values = self.random.integers(low, high, shape, endpoint=True)
        return np.where(
            self.random.random(shape) < 0.15, self.random.choice([low, high], shape), values
        ).astype(dtype)

    def input(self, shape, element, low=None, high=None):
        return self.given(self.draw(shape, element, low, high), element)

    def given(self, array, element):
        self.inputs.append(array)
        self.arguments.append(Value(f"%arg{len(self.arguments)}", array.shape, element))
        return self.arguments[-1]

    def constant(self, values, element, result=None):
        """`result` is the element type of the op, where that is a quant type."""
        array = np.asarray(values)
        literal = str(array.astype(float if element[0] == "f" else int).tolist())
        if element[0] == "f" and array.size:
            literal = f'"0x{array.astype(dtype_of(element)).tobytes().hex()}"'
        name, key = ("const", "values") if self.dialect == "tosa" else ("constant", "value")
        attribute = f"{key} = dense<{literal}> : {Value('', array.shape, element).type}"
        return self.op(name, shape=array.shape, element=result or element, attributes=attribute)

    def weights(self, shape, element, low=None, high=None):
        return self.constant(self.draw(shape, element, low, high), element)

    def sizes(self, *sizes):
        values = f"values = dense<{list(sizes)}> : tensor<{len(sizes)}xindex>"
        return self.op("const_shape", shape=[len(sizes)], element="shape", attributes=values)

    def op(self, name, *operands, shape=None, element=None, attributes="", region=""):
        """By default the result is of the first operand's type."""
        shape = operands[0].shape if shape is None else tuple(shape)
        result = Value(f"%{len(self.lines)}", shape, element or operands[0].element)
        names, types = (
            ", ".join(getattr(operand, part) for operand in operands) for part in ("name", "type")
        )
        name = name if "." in name else f"{self.dialect}.{name}"
        op = f'"{name}"({names}) {region} {{{attributes}}}'
        self.lines.append(f"{result.name} = {op} : ({types}) -> {result.type}")
        return result

    def several(self, name, operands, results, attributes="", region=""):
        """An op with a result of the type of each of those values."""
        number, listed = len(self.lines), ", ".join(result.type for result in results)
        whole = self.op(name, *operands, attributes=attributes, region=region)
        line = self.lines[-1].removesuffix(whole.type).replace(" =", f":{len(results)} =", 1)
        self.lines[-1] = f"{line}({listed})"
        return [Value(f"%{number}#{n}", like.shape, like.element) for n, like in enumerate(results)]

    def text(self, results):
        arguments = ", ".join(f"{argument.name}: {argument.type}" for argument in self.arguments)
        names, types = (", ".join(getattr(result, part) for result in results) for part in ("name", "type"))
        body = "\n".join(self.lines)
        return f"func.func @main({arguments}) -> ({types}) {{\n{body}\nreturn {names} : {types}\n}}\n"


def written(dialect, case):
    """The text and the inputs of a case: a function of a `Program` that gives a result or a list of them."""
    program = Program(dialect)
    results = case(program)
    return program.text(results if isinstance(results, list) else [results]), program.inputs


def array(*numbers):
    return f"array<i64: {', '.join(map(str, numbers))}>" if numbers else "array<i64>"


def parse(text):
    with importing(create_context()):
        return ir.Module.parse(text)


def run(source, inputs, driver, **options):
    artifact = pipeline.compile(
        parse(source) if isinstance(source, str) else source, target=driver.target, **options
    )
    with pipeline.load(artifact) as model:
        results = model(*inputs)
    return (list(results) if isinstance(results, tuple) else [results]), artifact


def assert_agree(results, expected):
    """Integers are equal."""
    for number, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        assert result.shape == wanted.shape
        if result.dtype.kind in "iub":
            np.testing.assert_array_equal(result, wanted, f"result {number}")
        else:
            np.testing.assert_allclose(result, wanted, 1e-4, 1e-5, err_msg=f"result {number}")
