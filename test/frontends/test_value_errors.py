"""Values for which PyTorch raises an error. Here each is an error after the run."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import tensor

import pipeline
from backend.harness import dispatches
from frontends.harness import Function, assert_close, check, floats, imported, integers
from support.marks import repeats
from support.ranges import poison

X, ROWS = tensor([4.0, 1.0, 3.0]), floats(3, 2)
REGULAR, SINGULAR = tensor([[2.0, 1.0], [1.0, 3.0]]), tensor([[1.0, 2.0], [2.0, 4.0]])
INDEX = "index is out of range"


def asserted(x):
    torch._assert_async(x.sum() > 0, "the sum must be positive")
    return X * 2


def asserted_without_message(x):
    torch._assert_async(x[0])
    return x + 1


def checked_number(x):
    first, second = x[0].item(), x[1].item()
    torch._check((first + 1 <= 3) | (second != first))
    return x + 1


def checked_float(x):
    torch._check(x[0].item() > 0.5)
    return x + 1


def checked_tensor(x):
    torch._check_tensor_all(x > 0)
    return x + 1


def constrained(x):
    torch.sym_constrain_range(start := x.item(), min=0, max=1)
    return ROWS[start : start + 2]


def fake_quantized(zeros):
    return torch.fake_quantize_per_channel_affine(ROWS, X, zeros.int(), 0, 0, 255)


def each_layer(function):
    """Calls that repeat are decomposed only once."""
    return lambda x: function(function(function(x)))


# A function, an input that it takes, one that it rejects, and our message.
CASES = {
    "//": (lambda x: tensor([4, -7]) // x, [3, 2], [3, 0], "divided by zero"),
    "%": (lambda x: 7 % x.to(torch.uint8), [3, 2], [256, 2], "divided by zero"),
    "fmod": (lambda x: torch.fmod(x.int() + 9, x.int()), [3, 2], [0, 2], "divided by zero"),
    "trunc": (lambda x: (tensor([4, 5]).div(x, rounding_mode="trunc") * x).sum(), [3, 2], [0, 2], "by zero"),
    "number //": (lambda x: X * (9 // x.item()), 2, 0, "divided by zero"),
    "number /": (lambda x: X * (1 / x.item()), 2.0, 0.0, "divided by zero"),
    "one_hot above": (lambda x: F.one_hot(x, 3), [[2, 0]], [[3, 0]], INDEX),
    "one_hot below": (lambda x: F.one_hot(x, 3), [2, 0], [1, -1], INDEX),
    "_assert_async": (asserted, [1.0, 2.0], [1.0, -2.0], "the sum must be positive"),
    "_assert_async without a message": (asserted_without_message, [2.0], [0.0], "_assert_async"),
    "repeated _assert_async": (each_layer(asserted_without_message), [2.0], [-2.0], "_assert_async"),
    "_check": (checked_number, [5, 4], [5, 5], "assertion on the data"),
    "_check of a float": (checked_float, [0.75], [0.5], "assertion on the data"),
    "_check_tensor_all": (checked_tensor, [1, 2], [1, 0], "assertion on the data"),
    "sym_constrain_range": (constrained, 1, -3, "assertion on the data"),
    "solve": (lambda a: torch.linalg.solve(a, X[:2]), REGULAR, SINGULAR, "linalg.solve: .* singular"),
    "inv": (torch.linalg.inv, REGULAR.expand(2, 2, 2), torch.stack([REGULAR, SINGULAR]), "singular"),
    "repeated inv": (each_layer(torch.inverse), REGULAR, SINGULAR, "singular"),
    "inv_ex": (lambda a: torch.linalg.inv_ex(a, check_errors=True)[0], REGULAR, SINGULAR, "singular"),
    "matrix_power": (lambda a: torch.linalg.matrix_power(a, -2), REGULAR, SINGULAR, "singular"),
    "lu_factor": (lambda a: torch.linalg.lu_factor(a)[0], REGULAR, SINGULAR, "singular"),
    "cholesky": (torch.linalg.cholesky, REGULAR, -REGULAR, "not positive-definite"),
    "cholesky_inverse": (torch.cholesky_inverse, REGULAR, REGULAR * tensor([1, 0]), "singular"),
    "a table of one number": (lambda x: torch.ones(4)[x], [3], [4], INDEX),
    "one_hot of one class": (lambda x: F.one_hot(x, 1), [0], [1], INDEX),
    "index_add": (lambda x: ROWS.index_add(0, x, ROWS[:1]), [2], [-1], INDEX),
    "index_copy": (lambda x: ROWS.index_copy(0, x, ROWS[:1]), [2], [-1], INDEX),
    "take_along_dim": (lambda x: ROWS.take_along_dim(x), [5], [-1], INDEX),
    "nll_loss": (lambda x: F.nll_loss(ROWS, x), [0, -100, 1], [0, -1, 1], INDEX),
    "binary_cross_entropy": (lambda x: F.binary_cross_entropy(X[:1] / 8, x), [1.0], [1.5], "between 0 and 1"),
    "quantile": (lambda x: X.quantile(x), [0.5], [-0.1], "between 0 and 1"),
    "embedding_bag": (lambda x: F.embedding_bag(tensor([0, 1, 2]), ROWS, x), [0, 2], [1, 2], "first offset"),
    "fake_quantize": (fake_quantized, [0, 1, 2], [0, 300, 1], "zero point"),
    "sqrt of a number": (lambda x: X * torch._sym_sqrt(x.item()), 4.0, -4.0, "square root"),
    "full": (lambda x: torch.full([2], x.item(), dtype=torch.int8), -128, 400, "does not fit"),
    "histc": (lambda x: x.histc(2), [1.0, 2.0], [1.0, np.inf], "not finite"),
    "histogram": (lambda x: x.histogram(2)[0], [1.0, 2.0], [1.0, np.nan], "not finite"),
    "repeat_interleave": (lambda x: X.repeat_interleave(x, output_size=3), [2, 0, 1], [1, 0, 1], "add up"),
    "searchsorted": (lambda x: torch.searchsorted(X, X, sorter=x), [1, 2, 0], [1, 3, 0], "sorter"),
    "segment_reduce": (lambda x: torch.segment_reduce(X, "sum", lengths=x), [2, 1], [1, 1], "add up"),
    "masked_scatter": (lambda x: X.masked_scatter(x > 0, X[:1]), [0, 1, 0], [1, 1, 0], INDEX),
}
QUICK = ["//", "one_hot below", "_assert_async", "_check", "solve"]


@pytest.mark.parametrize("name", repeats(CASES, quick=QUICK))
def test_a_value_that_pytorch_rejects(name, driver):
    function, *inputs, message = CASES[name]
    good, bad = (torch.as_tensor(values).contiguous() for values in inputs)
    with pytest.raises((RuntimeError, IndexError, ValueError, ZeroDivisionError)):
        function(bad)
    module = imported(Function(function), good)
    for source, device in ((module, "reference"), (pipeline.compile(module, target=driver.target), None)):
        with pipeline.load(source, device, cache=False) as model:
            with pytest.raises(pipeline.InputError, match=message):
                model(bad)
            assert_close(model(good), function(good))


def test_padding_along_a_range_fails_no_check(driver):
    def function(x):
        torch._assert_async((x != 3).all(), "no threes")
        return 100 // x + 100 % x.flatten().view_as(x) + F.one_hot(x - 1, 9).argmax(-1)

    good = integers(5, 2, 3) + 4
    artifact = pipeline.compile(Function(function), (good,), shapes={"arr_0": [(1, 3), (1, 7)]})
    with pipeline.load(artifact, cache=False) as model:
        assert_close(poison(model)(good), function(good))
        for value, message in ((3, "no threes"), (0, "divided by zero|out of range"), (10, INDEX)):
            with pytest.raises(pipeline.InputError, match=message):
                model(tensor([[4, 4], [4, value]]))


def test_a_constant_divisor_and_an_assertion_that_holds_cost_nothing():
    def function(x, divisors):
        torch._assert_async((divisors != 0).all(), "a zero")
        return x // 3 + x % divisors + x.int().fmod(divisors.to(torch.int8))

    artifact = pipeline.compile(Function(function, tensor([2, -5])), (integers(9, 4, 2),), target="portable")
    assert len(dispatches(artifact)) == 1 and not artifact.manifest.entry_points[0].checks


def test_a_constant_divisor_of_zero_does_not_fold_to_a_number(driver):
    model = Function(lambda x, divisors: x + tensor([7, 7]) % divisors, tensor([2, 0]))
    with pytest.raises(pipeline.InputError, match="divided by zero"):
        pipeline.load(pipeline.compile(model, (x := tensor([1, 2]),), target=driver.target))(x)


@pytest.mark.parametrize("is_scalar", [False, True])
def test_division_by_zero_in_plain_mlir(is_scalar, driver, tmp_path):
    on_tensors = "%z = arith.ceildivsi %x, %y : tensor<i32>"
    on_scalars = """%a = tensor.extract %x[] : tensor<i32>
        %b = tensor.extract %y[] : tensor<i32>
        %c = arith.ceildivsi %a, %b : i32
        %z = tensor.from_elements %c : tensor<i32>"""
    (path := tmp_path / "divide.mlir").write_text(f"""
        func.func @main(%x: tensor<i32>, %y: tensor<i32>) -> tensor<i32> {{
          {on_scalars if is_scalar else on_tensors}
          return %z : tensor<i32>
        }}""")
    for source, device in ((path, "reference"), (pipeline.compile(path, target=driver.target), None)):
        with pipeline.load(source, device, cache=False) as model:
            assert model(np.int32(7), np.int32(2)) == 4
            with pytest.raises(pipeline.InputError, match="divided by zero"):
                model(np.int32(7), np.int32(0))


def test_an_unused_selection_is_not_kept_for_the_bounds_of_its_size():
    def function(x):
        _ = x[x > 0], x.nonzero(), x[x[:, 0] > 0]
        return x * 2

    check(Function(function), floats(4, 3))
