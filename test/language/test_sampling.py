"""The sampler against transformers' logits processors."""

import numpy as np
import pytest
import torch
import transformers

from pipeline import ModelError, UsageError
from pipeline._text.request import Request
from pipeline._text.sampling import Sampling

LOGITS = np.random.default_rng(1).normal(size=50).astype(np.float32) * 2
HISTORY = [int(LOGITS.argmax()), 3, 3, 20]
UNFILTERED = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0, "repetition_penalty": 1.0}
# In llama.cpp's order.
PROCESSORS = {
    "repetition_penalty": transformers.RepetitionPenaltyLogitsProcessor,
    "top_k": transformers.TopKLogitsWarper,
    "top_p": transformers.TopPLogitsWarper,
    "min_p": transformers.MinPLogitsWarper,
    "temperature": transformers.TemperatureLogitsWarper,
}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 0.4},
        {"top_k": 5},
        {"top_k": 500},
        {"top_p": 0.7},
        {"min_p": 0.2},
        {"repetition_penalty": 1.8},
        {"temperature": 3.0, "top_k": 12, "top_p": 0.8, "min_p": 0.1, "repetition_penalty": 1.3},
    ],
    ids=str,
)
def test_each_token_is_drawn_as_often_as_transformers_would(settings):
    scores = torch.tensor(LOGITS[None])
    for name in filter(settings.__contains__, PROCESSORS):
        scores = PROCESSORS[name](settings[name])(torch.tensor([HISTORY]), scores)
    expected, sampling, draws = scores.softmax(1)[0].numpy(), Sampling(**UNFILTERED | settings), 500
    tokens = [sampling.choose(LOGITS, HISTORY, (draw + 0.5) / draws) for draw in range(draws)]
    np.testing.assert_allclose(np.bincount(tokens, minlength=50) / draws, expected, atol=1.01 / draws)
    assert expected[tokens].all()


@pytest.mark.parametrize("penalty", [1.0, 5.0, 0.1])
@pytest.mark.parametrize("top_k", [1, 40, 1500])
def test_a_large_vocabulary_loses_no_token_to_the_shortlist(top_k, penalty):
    """The best lie a power of two apart, and at the end. The history has good tokens and poor ones."""
    logits = np.random.default_rng(2).normal(size=20_011).astype(np.float32)
    logits[[*range(5, 20_000, 4096), 20_010]] += 6
    history = logits.argsort()[[*range(-1, -40, -2), *range(-4000, -3990)]].tolist()
    scores = transformers.RepetitionPenaltyLogitsProcessor(penalty)(
        torch.tensor([history]), torch.tensor(logits[None]).double()
    )
    best = scores[0].topk(top_k)
    ends = (best.values / 100).softmax(0).cumsum(0).numpy()
    sampling = Sampling(**UNFILTERED | {"temperature": 100.0, "top_k": top_k, "repetition_penalty": penalty})
    for rank in {*range(min(top_k, 40)), top_k - 1}:
        assert sampling.choose(logits, history, ends[rank] - 1e-9) == best.indices[rank]


@pytest.mark.parametrize(
    "settings", [{"temperature": 1e-320}, {"top_p": 0}, {"min_p": 1}, {"top_k": 1}], ids=str
)
def test_the_narrowest_settings_leave_the_likeliest_token(settings):
    assert Sampling(**UNFILTERED | settings).choose(LOGITS, [0], 0.999) == LOGITS.argmax()


def test_a_nan_is_an_error_and_no_token():
    with pytest.raises(ModelError, match="not finite"):
        Sampling().choose(np.float32([1, np.nan]), [0], 0.5)


def test_the_models_settings_fill_in_except_for_greedy_decoding():
    recommended = {"temperature": 0.6, "top_k": 20, "repetition_penalty": 1.1}
    assert Request.of({"top_k": 3, "temperature": None}, recommended).sampling == Sampling(
        0.6, 3, 0.95, 0.05, 1.1
    )
    assert Request.of({"temperature": 0}, recommended).sampling.is_greedy


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"temperature": -1}, "temperature"),
        ({"temperature": float("nan")}, "temperature"),
        ({"top_p": 1.5}, "top-p"),
        ({"min_p": "0.1"}, "min-p"),
        ({"top_k": 2.5}, "top-k"),
        ({"repetition_penalty": 0}, "penalty"),
        ({"repetition_penalty": 1e-320}, "penalty"),
        ({"max_tokens": -1}, "number of tokens"),
        ({"seed": -3}, "seed"),
        ({"stop": ["a", ""]}, "stop"),
        ({"max_new_tokens": 3}, "no setting named max_new_tokens"),
    ],
    ids=str,
)
def test_a_wrong_setting_is_named(settings, phrase):
    with pytest.raises(UsageError, match=phrase):
        Request.of(settings, {})
