"""PyTorch programs with sizes that depend on the data."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import pipeline
from loops.pytorch_harness import Net, compare, drawn, in_plain_python

ROWS = {"x": [(1, 6), 4]}
# Nothing is positive in the second, and all is in the third.
INPUTS = [drawn(5, 4), -drawn(3, 4).abs(), drawn(6, 4).abs(), drawn(1, 4)]


def selections(_, x):
    rows = x[x[:, 0] > 0]
    return (
        x.nonzero()[:, 1],
        torch.where(x > 0),
        x[0].masked_select(x > 0),
        x[:, x[0] > 0],
        x[x[:, 0] > 0, 1:3] * rows[:, :2],
        x[x[:, 0] > 0, (rows[:, 1] > 0).long()],
        (rows @ rows.t()).softmax(-1).sum(0) / rows.shape[0],
        rows.roll(1, 0).logsumexp(1),
        torch.cat([rows, x]).sort(0).values[:4],
    )


def writes(_, x):
    y, mask = x.clone(), x > 0
    y[mask] = x[mask].cumsum(0)
    y[x[:, 1] > 0] += x[0]
    y[x[:, 2] > 0, 3] = 7
    y[x[0, 0] > 0] *= 2
    return y, x.masked_scatter(mask, x[mask].flip(0))


def counts(_, x):
    codes = (x * 2).round()
    times = codes[:, 0].long().clamp(0, 3)
    return (
        codes.unique(return_inverse=True, return_counts=True),
        codes.sign().unique(dim=0, return_inverse=True),
        codes.sign().unique_consecutive(return_counts=True),
        x.repeat_interleave(times, 0),
        times.bincount(x[:, 1], minlength=2),
    )


def numbers(_, x):
    count, place, y = (x[:, 0] > 0).sum().item(), (x[0, 0] * 4).long().item(), x.clone()
    y[count:], y[:place, 0] = 0, 1
    y[:, x[0].argmax()] += 7
    torch._check(count <= x.shape[0])
    return (
        y,
        torch.arange(count),
        torch.arange(place, place + count),
        torch.zeros(2 * count + 1, 2),
        x.narrow(0, 0, count) * torch.ones(count, 1),
        x[place:][:2].flatten(),
        x[:, 0].topk(count).values,
        functional.pad(x, (0, count)),
    )


def of_any_length(_, x):
    rows = x[x[:, 0] > 0]
    return (
        rows.logsumexp(0),
        rows.diff(2, 0),
        (rows > 1).diff(dim=0, prepend=x[:1] > 0),
        functional.adaptive_avg_pool1d(torch.cat([rows, x[:1]]).t(), 1),
        functional.one_hot(x.argmax(1)),
        functional.one_hot(x.argmax(0), x.shape[0]),
        x[x[0, 0] > 0],
    )


@pytest.mark.parametrize("function", [selections, writes, counts, numbers, of_any_length])
@pytest.mark.models
def test_along_a_range(driver, function):
    compare(Net(function), INPUTS, shapes=ROWS)


@pytest.mark.models
def test_a_branch_may_need_elements(driver):
    def function(_, x):
        rows = x[x[:, 0] > 0]
        return torch.cond(rows.shape[0] > 0, lambda: rows.amax(0) + rows[0], lambda: x[0])

    compare(Net(function), INPUTS, shapes=ROWS)


@pytest.mark.models
def test_nothing_has_no_maximum(driver):
    for model in compare(Net(lambda _, x: x[x > 0].max()), INPUTS[:1])[1]:
        with pytest.raises(pipeline.InputError):
            model(-INPUTS[0].abs())


@pytest.mark.models
def test_each_path_measures_its_own_sizes(driver):
    def function(_, x):
        return (x[x > 0], x[:, 0]) if x.shape[0] > 3 else (x[0], x[x[:, 0] > 0, 1].repeat(2))

    compare(Net(function), INPUTS, shapes=ROWS)


def test_an_op_that_needs_the_very_size_is_refused_by_name():
    with pytest.raises(pipeline.CompileError, match=r"test_pytorch_sizes.py:\d+: PyTorch cannot trace chunk"):
        pipeline.compile(Net(lambda _, x: x[x > 0].chunk(2)), INPUTS[0])


def checked(_, x):
    length, width, positive = x[0].long().item(), x[1].long().item(), x[x > 0]
    torch._check(length <= 5)
    torch._check(width == 2)
    torch._check(positive.shape[0] <= 3)
    return torch.ones(length, width), positive


def test_a_check_is_a_bound_and_stays_checked(driver, tmp_path):
    x = torch.tensor([5.0, 2, 1, 0])
    torch.export.save(torch.export.export(Net(checked), (x,)), path := tmp_path / "checked.pt2")
    text, models = compare(Net(checked), [x, x * torch.tensor([0, 1, 0, 0])], source=path)
    assert "-> (tensor<5x2xf32>" in text and "tensor<3xf32>" in text
    for wrong in ([6.0, 2, 1, 0], [5.0, 3, 1, 0], [5.0, 2, 1, 1], [-1.0, 2, 1, 0]):
        for model in models:
            with pytest.raises(pipeline.InputError):
                model(torch.tensor(wrong))


@pytest.mark.models
def test_a_size_without_a_bound_needs_the_flag(driver):
    net, x = Net(lambda _, x: torch.arange(x[0].item()).repeat_interleave(x[1])), torch.tensor([3, 2])
    with pytest.raises(pipeline.CompileError, match="--bound arange=1024 --bound repeat_interleave=1024"):
        pipeline.lower(net, "imported", (x,))
    _, models = compare(net, [x, x * 0, x + 1], bounds={"arange": 4, "repeat_interleave": 12})
    for model in models:
        with pytest.raises(pipeline.InputError, match="repeat_interleave is past its bound of 12"):
            model(torch.tensor([4, 4]))


def suppressed(boxes, scores, threshold):
    kept = []
    for at in scores.argsort(descending=True).tolist():
        sides = (boxes[kept, 2:].minimum(boxes[at, 2:]) - boxes[kept, :2].maximum(boxes[at, :2])).clamp(min=0)
        areas, shared = (boxes[:, 2:] - boxes[:, :2]).prod(1), sides.prod(1)
        kept += [at] * bool((shared / (areas[kept] + areas[at] - shared) <= threshold).all())
    return torch.tensor(kept, dtype=torch.int64)


@pytest.mark.models
def test_torchvisions_suppression_needs_no_torchvision(driver, tmp_path):
    def detect(_, x):
        likely = x[x[:, 4] > 0.3]
        boxes = torch.cat([likely[:, :2], likely[:, :2] + likely[:, 2:4] + 0.5], 1)
        return boxes[torch.ops.torchvision.nms(boxes, likely[:, 4], 0.4)[:8]]

    inputs = [torch.from_numpy(np.random.default_rng(0).random((n, 5), np.float32)) for n in (40, 9)]
    with torch.library._scoped_library("torchvision", "DEF") as library:
        library.define("nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
        library.impl("nms", suppressed, "CPU")
        torch.library.register_fake(
            "torchvision::nms",
            lambda boxes, *_: boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64),
            lib=library,
        )
        rows = ({0: torch.export.Dim("rows", min=2, max=40)},)
        program = torch.export.export(Net(detect), (inputs[0],), dynamic_shapes=rows)
        torch.export.save(program, path := tmp_path / "detector.pt2")
        expected = [detect(None, x) for x in (*inputs, inputs[1] / 4)]
    model = pipeline.load(pipeline.compile(path, target=driver.target))
    torch.testing.assert_close([model(x) for x in (*inputs, inputs[1] / 4)], expected)
    assert [len(boxes) for boxes in expected][::2] == [8, 0]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.models
def test_torch_compile(driver):
    def function(x):
        rows = x[x[:, 0] > 0]
        y = torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y * 2, (rows,))
        return y.t(), y[:, 1], torch.while_loop(lambda z: z.abs().sum() > 1, lambda z: (z / 2,), (x[0] * 4,))

    compiled = torch.compile(function, backend="pipeline", fullgraph=True)
    for x in INPUTS[:3]:
        with torch.no_grad():
            results = compiled(x)
        with in_plain_python():
            torch.testing.assert_close(results, function(x))
