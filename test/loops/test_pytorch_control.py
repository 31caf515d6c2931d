"""`torch.cond`, `while_loop`, `scan` and `map`."""

import pytest
import torch
from torch import cond, nn, while_loop
from torch._higher_order_ops import associative_scan, scan
from torch._higher_order_ops import map as map_rows
from torchao.quantization import Int8DynamicActivationInt8WeightConfig, Int8WeightOnlyConfig, quantize_

import pipeline
from loops.pytorch_harness import Net, compare, drawn
from support.marks import repeats

ROWS = {"x": [(1, 9), 4]}
INPUTS = [drawn(5, 4).abs(), -drawn(1, 4).abs(), drawn(9, 4), -drawn(3, 4).abs()]


def with_layer(function, **members):
    torch.manual_seed(0)
    return Net(function, layer=nn.Linear(4, 4), **members)


def branches(self, x):
    def shifted(x):
        return {"y": x.cos() + torch.tensor([1.0, 2, 3, 4]), "count": 2}

    def nested(x):
        return {"y": cond(x[0, 0] > 0.5, self.layer, lambda x: x, (x,)), "count": x.shape[0]}

    x = x.clone()
    first, _ = x.chunk(2, 1)
    x[:, 0] *= 2
    chosen = cond(x.sum() > 0, nested, shifted, (x,))
    longer = cond(x.sum().item() > 0, lambda: torch.cat([x, x]) * first.sum(), lambda: first[:1])
    longer = longer + first.sum()
    return chosen["y"] * chosen["count"], longer, longer.softmax(0)


def loops(self, x):
    def step(count, y):
        return count + 1, y + self.layer(x[count % x.shape[0]]).abs()

    def accumulate(state, row):
        total = cond(row.sum() > 0, lambda: state["total"] + self.layer(row), lambda: state["total"] / 2)
        halved = while_loop(lambda y: y.abs().max() > 0.3, lambda y: (y / 2,), (total,))[0]
        return {"total": total}, (halved, total.argmax())

    return (
        while_loop(lambda count, y: y.sum() < 12, step, (0, x)),
        while_loop(lambda count, y: count < x.shape[0], step, (0, x[0])),
        scan(accumulate, {"total": torch.zeros(4)}, x),
        scan(lambda total, column: (total + column, total * 2), x[:, 0], x, dim=1, reverse=True),
        map_rows(lambda row, scale: map_rows(lambda other: (row * other).sum() * scale, x), x, x.mean()),
    )


def decoding(self, x):
    def step(count, tokens, last):
        tokens, last = tokens.clone(), self.layer(x[last % x.shape[0]] - count).argmax()
        tokens[:, count] = last
        return count + 1, tokens, last

    start = torch.tensor(0), torch.zeros(1, 6, dtype=torch.int64), torch.tensor(1)
    count, tokens, _ = while_loop(lambda count, _, last: (count < 6) & (last != 0), step, start)
    return tokens[:, :count]


@pytest.mark.parametrize("function", repeats([branches, loops, decoding], quick=[decoding]))
def test_along_a_range(driver, function):
    compare(with_layer(function), INPUTS, shapes=ROWS)


@pytest.mark.models
def test_a_condition_on_a_size_takes_pytorchs_path(driver):
    def function(self, x):
        y = cond(x.shape[0] > 3, lambda x: x[3] * x, lambda x: x[:1] + 1, (x,))
        return cond(y.sum() > 0, lambda: y[:, :2] if y.shape[0] > 6 else y, lambda: y[:1])

    compare(Net(function), [*INPUTS, drawn(9, 4).abs(), drawn(2, 4).abs()], shapes=ROWS)


@pytest.mark.models
def test_an_associative_scan(driver):
    def function(self, x):
        def combine(first, second):
            return first[0] * second[0], first[1] * second[0] + second[1]

        return associative_scan(combine, (x.sigmoid(), x), 0, combine_mode="generic")

    compare(Net(function), INPUTS, shapes=ROWS)


@pytest.mark.parametrize(
    "config",
    [Int8WeightOnlyConfig, Int8DynamicActivationInt8WeightConfig],
)
@pytest.mark.models
def test_quantized_layers_in_a_body(driver, config):
    def function(self, x):
        return scan(lambda h, row: (self.layer(h + row).tanh(), h.sum()), torch.zeros(1, 4), x)

    quantize_(net := with_layer(function), config())
    text, _ = compare(net, INPUTS[:1], tolerance=1e-4)
    assert "tensor<4x4xi8>" in text


def stateful(self, x):
    def step(count, y):
        return count + 1, cond(y.sum() > 0, lambda y: self.layer(y) - 1, lambda y: y * 0.5, (y,))

    _, y = while_loop(lambda count, y: count < 3, step, (torch.tensor(0), x + self.total))
    total, rows = scan(lambda total, row: (total + row, total * row), self.total.clone(), y)
    self.total.copy_(total)
    return map_rows(lambda row: row.flip(0), rows)


@pytest.mark.parametrize("dynamic_shapes", [None, ({0: torch.export.Dim("rows", min=2, max=9)},)])
@pytest.mark.models
def test_a_saved_program_with_state(driver, tmp_path, dynamic_shapes):
    net = with_layer(stateful, total=torch.ones(4))
    with torch.no_grad():
        program = torch.export.export(net, (INPUTS[0],), dynamic_shapes=dynamic_shapes)
    torch.export.save(program, path := tmp_path / "model.pt2")
    compare(net, [INPUTS[0], *(INPUTS[2:] if dynamic_shapes else [-INPUTS[0]])], source=path)


def test_only_the_branch_that_is_taken_can_fail(driver):
    def function(self, x):
        place = x[0, 0].long().item()

        def checked():
            torch._check(place != 2)
            return x[place]

        return cond(x[0, 1] > 0, checked, lambda: x[0] * place)

    def at(place, flag):
        return torch.tensor([[place, flag, 3, 4]] * 4, dtype=torch.float32)

    _, models = compare(Net(function), [at(1, 1), at(2, -1), at(7, -1)])
    for model in models:
        with pytest.raises(pipeline.InputError, match="assertion on the data"):
            model(at(2, 1))
        with pytest.raises(pipeline.InputError, match="out of range"):
            model(at(7, 1))


def escaping(self, x):
    kept = []
    return cond(x.sum() > 0, lambda: kept.append(x.sin()) or x, lambda: -x) + kept[0]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda _, x: x if x.sum() > 0 else -x, r"test_pytorch_control.py:\d+: .* use torch.cond"),
        (lambda _, x: cond(x.sum() > 0, lambda: x[0].add_(1), lambda: x[0]), "add_.* that it did not make"),
        (lambda _, x: while_loop(lambda y: y.sum() < 9, lambda y: (y.mul_(2),), (x + 1,)), "did not make"),
        (lambda _, x: cond(x.sum() > 0, x.long, x.sin), "returns .*int64 of rank 2.*float32 of rank 2"),
        (
            lambda _, x: cond(x.sum() > 0, x.erfinv, x.sin),
            r"^[^\n]*aten.erfinv is not supported\nA plugin",
        ),
        (
            lambda _, x: while_loop(lambda y: y.sum() < 9, lambda y: (y[1:],), (x,)),
            r"shape from \[5, 4\] to \[4, 4\]",
        ),
        (lambda _, x: cond(x.sum() > 0, lambda: {"a": x, "b": -x}, lambda: {"b": x, "a": x}), "the other"),
        (escaping, "from the body of a loop or a branch is used after it"),
    ],
)
def test_refusals(function, cause):
    with pytest.raises((pipeline.CompileError, pipeline.ModelError), match=cause):
        pipeline.compile(Net(function), (INPUTS[0],), "portable")
