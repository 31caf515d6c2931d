import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline_kernels._analysis.index import Index, flatten, unflatten, variable, variables

SIZES = (7, 8, 3)
GRID = np.indices(SIZES)
VARIABLES = variables("x", SIZES)


def combine(children):
    small = st.integers(1, 12)
    return st.one_of(
        st.builds(lambda a, b: (a[0] + b[0], a[1] + b[1]), children, children),
        st.builds(lambda a, n: (a[0] + n, a[1] + n), children, st.integers(-9, 9)),
        st.builds(lambda a, n: (a[0] * n, a[1] * n), children, st.integers(-4, 12)),
        st.builds(lambda a, n: (a[0] // n, a[1] // n), children, small),
        st.builds(lambda a, n: (a[0] % n, a[1] % n), children, small),
        st.builds(lambda a, n: (a[0] // n * n + a[0] % n, a[1]), children, small),
        st.builds(lambda a, n: (a[0].clamp(0, n), a[1].clip(0, n)), children, small),
    )


@settings(max_examples=200)
@given(st.recursive(st.sampled_from(list(zip(VARIABLES, GRID, strict=True))), combine, max_leaves=8))
def test_a_simplified_index_has_the_same_values_and_bounds_them(pair):
    index, values = pair
    assert index.low <= values.min() and values.max() <= index.high
    for point in itertools.islice(np.ndindex(SIZES), 0, None, 5):
        assert index.substitute(dict(zip(VARIABLES, map(Index, point), strict=True))) == Index(
            int(values[point])
        )


def test_reshapes_cancel():
    point = variables("x", (2, 12, 5))
    between = unflatten(flatten(point, (2, 12, 5)), (3, 4, 10))
    assert unflatten(flatten(between, (3, 4, 10)), (2, 12, 5)) == point


def test_neighbouring_bytes_share_a_word():
    start = variable("row", 9) * 64 + variable("step", 16) * 4
    assert len({(start + n) // 4 for n in range(4)}) == 1
    assert [(start + n) % 4 for n in range(4)] == [Index(n) for n in range(4)]
