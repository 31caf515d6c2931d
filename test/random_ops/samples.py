"""Comparing what two generators draw."""

import numpy as np

COUNT = 20_000


def assert_alike_in_distribution(ours, theirs, name=""):
    """By Kolmogorov and Smirnov's test, which samples of one distribution fail once in 100,000 times."""
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), name
    first, second = (np.sort(np.array(sample.tolist(), np.float64), None) for sample in (ours, theirs))
    # Two right results may differ by a rounding.
    points = np.concatenate([first, second])
    points += 1e-5 * np.abs(points)
    gaps = np.searchsorted(first, points, "right") - np.searchsorted(second, points, "right")
    assert np.abs(gaps).max() < 3.5 * np.sqrt(first.size), name
