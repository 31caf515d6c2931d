"""Damaged models, each of which must import or get a clear error.

`python -m litert_import.damage COUNT [FIRST]` tries so many, and prints the seeds of those that do neither.
"""

import random
import sys
import traceback

import numpy as np

import litert_import.sweep.cases  # noqa: F401
from litert_import.graphs import lowered, reseed
from litert_import.sweep.draw import GENERATORS, Draw
from pipeline_errors import CompileError, ModelError, UsageError

_NUMBERS = (-(2**31), -2, -1, 0, 1, 2, 3, 5, 100, 2**16, 2**31 - 1)


def damaged(seed):
    """A case of the sweep, with other bytes, other fields or a missing end."""
    chance = random.Random(seed)
    generator = chance.choice(GENERATORS)
    reseed(seed)
    outputs = generator.build(draw := Draw(generator.op, seed))
    draw.graph.returns(*(outputs if isinstance(outputs, list | tuple) else [outputs]))
    if chance.random() < 0.5:
        file = draw.graph.file
        _change_a_field([table for part in (file.subgraphs, file.buffers) for table in _tables(part)], chance)
        return draw.graph.model()
    data = bytearray(draw.graph.model())
    for _ in range(chance.randint(1, 3)):
        data[chance.randrange(8, len(data))] = chance.choice((0, 1, 255, chance.randrange(256)))
    return bytes(data[: chance.randrange(8, len(data))] if chance.random() < 0.1 else data)


def _tables(value):
    if isinstance(value, list):
        return [table for item in value for table in _tables(item)]
    return [value, *_tables(list(vars(value).values()))] if hasattr(value, "Pack") else []


def _change_a_field(tables, chance):
    """A vector gains, loses or changes an element. A stride, a size or an axis changes."""
    fields = [
        (table, name, value)
        for table in tables
        for name, value in vars(table).items()
        if (isinstance(value, list | np.ndarray) and not _tables(value) and name != "customOptions")
        or (type(value) is int and name.startswith(("stride", "dilation", "filter", "axis", "block")))
    ]
    table, name, value = chance.choice(fields)
    if isinstance(value, int):
        setattr(table, name, chance.choice(_NUMBERS))
        return
    items, at = list(value), chance.randint(0, len(value))
    number = chance.choice((0, 1, 127, 255) if name == "data" else _NUMBERS)
    items[at : at + chance.randint(0, 1)] = [number] * (chance.random() < 0.8)
    setattr(table, name, items)


def is_refused(model):
    try:
        lowered(model)
    except (CompileError, ModelError, UsageError) as error:
        assert "bug" not in str(error), error
        return True
    return False


if __name__ == "__main__":
    count, first = map(int, [*sys.argv[1:], 0][:2])
    for seed in range(first, first + count):
        try:
            is_refused(damaged(seed))
        except Exception:  # noqa: BLE001
            print(seed, traceback.format_exc(limit=-2))
