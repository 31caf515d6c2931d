"""What quantizing each layer alone does to the outputs, measured on the device."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from torch_mlir import ir

from dialect_passes import Recipe, Scheme, add_switches, find_layers
from pipeline._driver.quantizing.batches import Sample
from pipeline._driver.quantizing.errors import OutputError, Outputs, output_errors, outputs_of, worst
from pipeline._driver.quantizing.runner import Runner
from pipeline._driver.quantizing.splits import Subset, by_entry, spread
from pipeline._reference.interface import read_interfaces
from pipeline_ir.control import graph_ops
from pipeline_ir.editing import clone_module
from pipeline_ir.structured import Structured
from pipeline_ir.traversal import functions_by_name

# Multiply-adds to spend on an entry point: some 10 s on a software driver. A clock would not be repeatable.
_WORK = 200e9
# What waiting for one switch costs, in the same unit.
_SWITCH = 5e6
MOST_SAMPLES = 16
_ACTIVITY = "Measuring each layer"


@dataclass(frozen=True)
class LayerCost:
    name: str
    scheme: Scheme
    # That of the worst output.
    error: float
    outputs: list[OutputError]
    # How many it was measured on.
    samples: int


def layer_costs(
    module: ir.Module, recipe: Recipe, samples: Sequence[Sample], runner: Runner
) -> list[LayerCost]:
    """For each layer that the recipe names and quantizes, in the order of the program.

    The module is in floats, and is left so. All layers get the same samples, and a large model only a few.
    """
    switches = add_switches(switched := clone_module(module), recipe)
    if not switches:
        return []
    runner.progress(_ACTIVITY, 0, len(switches))
    few, costs = affordable_samples(module, samples), list[LayerCost]()
    with runner.load(switched) as model:

        def outputs(switch: int) -> Iterator[Outputs]:
            return outputs_of(
                model, (x._replace(inputs=[*x.inputs, np.array(switch, np.int32)]) for x in few)
            )

        expected = list(outputs(-1))
        for number, (name, scheme) in enumerate(switches.items()):
            errors = output_errors(expected, outputs(number))
            costs.append(LayerCost(name, scheme, worst(errors), errors, len(few)))
            runner.progress(_ACTIVITY, len(costs), len(switches))
    return costs


def affordable_samples(module: ir.Module, samples: Sequence[Sample]) -> list[Sample]:
    """Of each entry point's, as many as `_WORK` pays for if every layer is tried, and at least one."""
    layers, positions = max(len(find_layers(module)), 1), list[int]()
    with module.context:
        interfaces, functions = read_interfaces(module), functions_by_name(module)
        for entry, own in by_entry(samples).items():
            ops = filter(None, map(Structured.of, graph_ops(functions[entry])))
            # The IR has the upper bounds of its ranges.
            bound = sum(math.prod(port.shape) for port in interfaces[entry].entry.inputs)
            size = max(sum(x.size for x in samples[n].inputs) for n in spread(own, MOST_SAMPLES))
            call = sum(math.prod(op.loop_sizes) for op in ops) * size / max(bound, 1) + layers * _SWITCH
            positions += spread(own, min(max(int(_WORK / call / layers), 1), MOST_SAMPLES))
    return list(Subset(samples, sorted(positions)))
