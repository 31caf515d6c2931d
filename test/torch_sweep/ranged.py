"""The random programs, with a range for each size of their inputs that PyTorch lets vary."""

import contextlib
import io
import random
from dataclasses import replace

import pipeline
from support.ranges import poison
from support.strict import import_strictly
from torch_sweep import programs
from torch_sweep.cases import FAILED, REFUSED, RIGHT, WRONG, fault, tensors_of
from torch_sweep.judge import Part, is_refusal

NAMES = tuple(name.replace("programs", "ranged") for name in programs.NAMES)
_RANGES = {2: (2, 3), 3: (2, 5), 4: (2, 7)}


def judged(name, devices):
    """A program in which no size can vary is left out."""
    cases = programs.samples(name, None)
    return [case for case in cases if judge(case, devices)]


def judge(case, devices):
    rng, ranges = random.Random(case.name), {}
    for size in sorted({size for tensor in case.inputs for size in tensor.shape} & {*_RANGES}):
        wider = ranges | {size: _RANGES[size]}
        if all(
            programs.is_exact(_resized(case, {x: y[end] for x, y in wider.items()}, rng)) for end in (0, 1)
        ):
            ranges = wider
    if not ranges:
        return False
    draws = [
        {size: pick(*bounds) for size, bounds in ranges.items()}
        for pick in (max, min, rng.randint, rng.randint)
    ]
    calls = [resized for draw in draws if programs.is_exact(resized := _resized(case, draw, rng))]
    try:
        case.detail = _first_fault(case, ranges, calls, devices)
        case.outcome = WRONG if case.detail else RIGHT
    except Exception as error:  # noqa: BLE001
        is_named = is_refusal(error) or isinstance(error, pipeline.UsageError | pipeline.InputError)
        case.outcome, case.detail = REFUSED if is_named else FAILED, f"{type(error).__name__}: {error}"
    return True


def _resized(case, sizes, rng):
    inputs = [
        programs.drawn(rng, [sizes.get(x, x) for x in tensor.shape], tensor.dtype) for tensor in case.inputs
    ]
    return replace(case, inputs=inputs)


def _first_fault(case, ranges, calls, devices):
    shapes = {f"arr_{n}": [ranges.get(x, x) for x in tensor.shape] for n, tensor in enumerate(case.inputs)}
    with contextlib.redirect_stderr(io.StringIO()):
        module = import_strictly(Part(case), tuple(case.inputs), shapes=shapes)
    for device in devices:
        is_reference = device == "reference"
        with pipeline.load(
            module if is_reference else pipeline.compile(module), device, cache=False
        ) as model:
            for call in calls:
                call.expected = call.expect()
                model.reset()
                for step in range(len(call.expected)):
                    results = tensors_of((model if is_reference else poison(model))(*call.inputs))
                    if found := fault(call, results, step):
                        return f"on {device or 'the device'}, at {[[*x.shape] for x in call.inputs]}: {found}"
    return ""
