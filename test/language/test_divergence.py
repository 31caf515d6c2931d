"""What rounding a prompt's activations costs, beside what llama.cpp's rounding does."""

import numpy as np
import pytest

from benchmarks import divergence


def test_the_divergence_of_two_coins():
    fair, biased = np.log([[0.5, 0.5]]) + 7, np.log([[0.9, 0.1]]) - 3
    assert divergence.divergence(fair, biased) == pytest.approx([np.log(5 / 3)])


@pytest.mark.models
def test_smollm_in_q4_k_m_diverges_from_f32_no_more_than_in_llama_cpp(matrix_driver):
    table = divergence.run(modes=[divergence.WITH_DOT_PRODUCTS, divergence.IN_F16])
    theirs, default, in_f16 = (row["mean"] for row in table.rows)
    assert in_f16 <= default <= theirs, table.markdown()
    assert not table.failed
