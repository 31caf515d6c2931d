"""torch.compile(backend="pipeline"), found through the package's entry point."""

import copy

import pytest
import torch
from torch.utils import _pytree as pytree

import pipeline
from frontends.harness import assert_close, floats
from support.marks import repeats


@pytest.fixture(autouse=True)
def fresh_dynamo(driver):
    torch.compiler.reset()
    with torch.no_grad():
        yield


def network():
    return torch.nn.Sequential(torch.nn.Linear(5, 4), torch.nn.BatchNorm1d(4), torch.nn.ReLU()).eval()


@pytest.mark.models
def test_new_shapes_and_new_weights_give_new_results():
    model, other = network(), network()
    compiled = torch.compile(model, backend="pipeline")
    for rows in (2, 3, 7):
        assert_close(compiled(floats(rows, 5)), model(floats(rows, 5)))
    model[1].running_mean += 1
    assert_close(compiled(floats(7, 5)), model(floats(7, 5)))
    assert_close(torch.compile(other, backend="pipeline")(floats(7, 5)), other(floats(7, 5)))


def test_quantized_weights():
    from zoo import quantizers

    model = quantizers.torchao(torch.nn.Sequential(torch.nn.Linear(64, 8)), "w4")
    assert_close(torch.compile(model, backend="pipeline")(floats(2, 64)), model(floats(2, 64)))


class Accumulator(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.total = torch.nn.Buffer(torch.zeros(3))

    def forward(self, x):
        self.total += x.mul_(2)
        return self.total * x, x.shape[0]


def test_changes_to_inputs_and_buffers_reach_the_caller():
    model = Accumulator()
    eager, compiled = copy.deepcopy(model), torch.compile(model, backend="pipeline", dynamic=True)
    x, y = floats(3), floats(3)
    for _ in range(2):
        assert_close([compiled(x)[0], x, model.total], [eager(y)[0], y, eager.total])


def test_a_write_that_pytorch_does_not_count_gives_new_results():
    model, x = torch.nn.Linear(5, 4), floats(2, 5)
    compiled = torch.compile(model, backend="pipeline")
    compiled(x)
    model.weight.data += 1
    assert_close(compiled(x), model(x))


@pytest.mark.parametrize("in_inference_mode", [False, True])
def test_frozen_sees_the_writes_of_pytorchs_own_ops(in_inference_mode):
    with torch.inference_mode(in_inference_mode), torch.no_grad():
        model, x = network(), floats(6, 5)
        compiled = torch.compile(model, backend="pipeline", options={"frozen": True})
        compiled(x)
        if in_inference_mode:
            model[0].weight.add_(1)
        else:
            model.train()(x)
        assert_close(compiled.eval()(x), model(x))


def writes_through_a_view_after_a_break(x):
    whole = x * 2
    column = whole[:, 1]
    torch._dynamo.graph_break()
    column /= column.max()
    return whole, column


def returns_views(x):
    first, _, last = (x * 2).unbind(1)
    return x[1:].t(), x.unsqueeze(0), x.reshape(-1), first, last, x.shape[0] * 2


def returns_other_strides_and_types(x):
    y = x.t() + 1
    return y, y.t()[1:].view(torch.int32), x[1:].view(torch.int32), x[0].neg().expand(5, 3)


def writes_through_data(x):
    x.data.add_(1)
    return x * 2


def layouts(tensors):
    """The strides of each, and how far it lies from each that has the same storage."""
    return [
        (x.stride(), [x.data_ptr() - y.data_ptr() if torch._C._is_alias_of(x, y) else None for y in tensors])
        for x in tensors
    ]


def check_as_eager(compiled, function, make_inputs):
    seen = []
    for call in (compiled, function):
        inputs = make_inputs()
        seen.append([torch.as_tensor(x) for x in pytree.tree_leaves([call(*inputs), inputs])])
    assert_close(*seen)
    assert layouts(seen[0]) == layouts(seen[1])


@pytest.mark.parametrize(
    "function",
    repeats(
        [
            writes_through_a_view_after_a_break,
            returns_views,
            returns_other_strides_and_types,
            writes_through_data,
        ],
        quick=[returns_views, writes_through_data],
    ),
)
def test_results_share_memory_as_in_eager_mode(function):
    compiled = torch.compile(function, backend="pipeline")
    for rows in (4, 5, 7):
        check_as_eager(compiled, function, lambda rows=rows: [floats(2 * rows, 3)[rows:]])


@pytest.mark.models
@pytest.mark.parametrize("view", [lambda x: x.permute(1, 2, 0), lambda x: x[:, :, 1:]], ids=["dense", "gaps"])
def test_an_inputs_strides_decide_what_is_a_copy_of_it(view):
    def function(x):
        x.contiguous().add_(1)
        x.permute(2, 0, 1).reshape(-1).mul_(2)
        return x + 1

    compiled = torch.compile(function, backend="pipeline")
    for rows in (2, 5):
        check_as_eager(compiled, function, lambda rows=rows: [view(floats(rows, 3, 4))])


@pytest.mark.parametrize("overlaps_at_first", repeats([False, True], quick=[True]))
def test_inputs_may_overlap_in_any_call(overlaps_at_first):
    def function(x, y):
        x.mul_(2)
        return y + 1, y[1:]

    def shifted(rows):
        whole = floats(9, 3)
        return whole[1:5], whole[1 + rows : 5 + rows]

    compiled = torch.compile(function, backend="pipeline")
    calls = [
        lambda: shifted(-1),
        lambda: shifted(4),
        lambda: shifted(2),
        lambda: (floats(4, 3), floats(4, 3)),
    ]
    for make_inputs in calls if overlaps_at_first else reversed(calls):
        check_as_eager(compiled, function, make_inputs)


def test_batch_norm_in_training_updates_its_statistics():
    model = network().train()
    eager, compiled = copy.deepcopy(model), torch.compile(model, backend="pipeline")
    for seed in range(2):
        assert_close(compiled(floats(6, 5, seed=seed)), eager(floats(6, 5, seed=seed)), 1e-4)
        assert_close(model.state_dict(), eager.state_dict())


@torch.enable_grad()
def test_inference_works_with_autograd_on_but_a_gradient_is_refused():
    layer, x = torch.nn.Linear(3, 3), floats(2, 3)

    def function(x, total):
        total.add_(layer(x))
        return layer(x).t(), x.detach() * 2

    compiled, total = torch.compile(function, backend="pipeline"), torch.zeros(2, 3)
    y, untracked = compiled(x, total)
    assert_close([y.detach(), total.detach()], [layer(x).detach().t(), layer(x).detach()])
    assert not untracked.requires_grad
    for tracked in (y, y.mul_(2), total):
        with pytest.raises(pipeline.UsageError, match="computes no gradients"):
            torch.autograd.grad(tracked.sum() + layer.weight.sum(), layer.weight, retain_graph=True)
    with pytest.raises(pipeline.UsageError, match="computes no gradients"):
        compiled(x.requires_grad_(), torch.zeros(2, 3))


def test_a_graph_may_leave_autograd_switched():
    def function(x):
        torch.set_grad_enabled(True)
        return x + 1

    torch.compile(function, backend="pipeline")(floats(2))
    assert torch.is_grad_enabled()
