"""Calls at many sizes, on memory that holds the worst."""

import numpy as np

from pipeline._artifact.formulas import at_sizes


def poison(model):
    """Fills the arena with bytes that are NaN as any float, and out of range as any index."""
    for allocation, buffer in zip(model._program.buffers, model._program.manifest.buffers, strict=True):
        if buffer.kind == "arena":
            allocation.write(0, np.full(allocation.size, 255, np.uint8))
    return model


def drawn_sizes(ranges, count, seed=0):
    """Both ends, and then sizes that are as often small as large."""
    random, (least, most) = np.random.default_rng(seed), np.array(ranges).T
    draws = np.exp(random.uniform(np.log(least + 1), np.log(most + 2), (count - 2, len(ranges)))) - 1
    return [tuple(sizes) for sizes in np.array([least, most, *np.clip(draws, least, most)], int).tolist()]


def last_call(model, entry="main"):
    """The dispatches that it ran, with their grids."""
    return at_sizes(model._entry(entry), model._loaded_entries[entry].latest.shapes).entry.dispatches
