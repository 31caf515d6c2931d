"""transformers' encoder-decoders under `context`, against the tokens that transformers generates."""

import pytest
import torch
import transformers

import pipeline
from pipeline._runtime.measure import profile

CONTEXT = 10
SIZES = {
    "vocab_size": 40,
    "d_model": 16,
    "decoder_start_token_id": 1,
    "pad_token_id": 0,
    "eos_token_id": None,
}
LAYERS = {
    f"{side}_{name}": size
    for side, layers in (("encoder", 1), ("decoder", 2))
    for name, size in (("layers", layers), ("attention_heads", 2), ("ffn_dim", 16))
}


def whisper():
    lengths = {"num_mel_bins": 8, "max_source_positions": 6, "max_target_positions": 16}
    config = transformers.WhisperConfig(
        **SIZES, **LAYERS, **lengths, bos_token_id=1, begin_suppress_tokens=None, init_std=0.5
    )
    utterances = [{"input_features": torch.randn(1, 8, 12)} for _ in range(2)]
    return transformers.WhisperForConditionalGeneration(config), utterances[0], {}, utterances


def texts(*shapes):
    tokens = [torch.randint(2, 40, shape) for shape in shapes]
    return [
        {"input_ids": x, "attention_mask": (torch.arange(x.shape[1]) < 5).long().expand_as(x)} for x in tokens
    ]


def t5():
    config = transformers.T5Config(
        **SIZES, d_kv=8, d_ff=16, num_layers=2, num_heads=2, initializer_factor=3.0
    )
    return transformers.T5ForConditionalGeneration(config), None, {}, texts((1, 9), (1, 3))


def bart():
    config = transformers.BartConfig(**SIZES, **LAYERS, forced_eos_token_id=None, init_std=0.5)
    return (
        transformers.BartForConditionalGeneration(config),
        None,
        {"batch_size": (1, 2)},
        texts((2, 7), (1, 2)),
    )


@pytest.mark.models
@pytest.mark.parametrize("make", [whisper, t5, bart])
def test_a_second_utterance_follows_the_first(make, driver):
    torch.manual_seed(0)
    network, example, dims, utterances = make()
    artifact = pipeline.compile(network.eval(), example, context=CONTEXT, dims=dims)
    with pipeline.load(artifact) as model, torch.no_grad():
        with pytest.raises(pipeline.InputError, match="call the encoder first"):
            model.fork()["decode"]([[1]])
        for inputs in utterances:
            model["encode"](**inputs)
            text = [prompt := torch.tensor([[1, 7, 3]]).expand(len(next(iter(inputs.values()))), -1)]
            logits = []
            for _ in range(CONTEXT - 2):
                logits.append(model["decode"](text[-1]))
                text.append(logits[-1][:, -1:].argmax(-1))
            tokens = torch.cat(text, 1)
            options = {"decoder_input_ids": prompt, "max_new_tokens": CONTEXT - 2}
            assert tokens.equal(transformers.GenerationMixin.generate(network, **inputs, **options))
            expected = network(**inputs, decoder_input_ids=tokens[:, :-1]).logits
            torch.testing.assert_close(torch.cat(logits, 1), expected, atol=1e-4, rtol=1e-4)
        with pytest.raises(pipeline.InputError, match="past the context of 10 tokens"):
            model["decode"](text[-1])
    decode = artifact.manifest.entry_points[1]
    crossed = {tensor.span for tensor in artifact.manifest.state if ".encoder_" in tensor.name}
    assert not any(x.writes and x.span in crossed for step in decode.dispatches for x in step.bindings)


@pytest.mark.models
def test_verify_runs_the_same_modules_in_pytorch():
    network, example, *_ = whisper()
    assert pipeline.verify(network.eval(), example, context=CONTEXT, device="reference").verified


@pytest.mark.models
def test_what_is_no_encoder_decoder_or_no_input_of_its_encoder_is_refused():
    network, example, *_ = whisper()
    with pytest.raises(pipeline.UsageError, match="WhisperEncoder is not one"):
        pipeline.compile(network.get_encoder(), example, context=CONTEXT)
    with pytest.raises(pipeline.UsageError, match="only its encoder's, such as input_features"):
        pipeline.compile(network, example | {"decoder_input_ids": torch.ones(1, 1).long()}, context=CONTEXT)


class OwnDecoder(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        caches = [transformers.StaticCache(network.config, length) for length in (CONTEXT, 6)]
        for cache in caches:
            cache.early_initialization(1, 2, 8, torch.float32, "cpu")
        self.network, self.cache = network, transformers.EncoderDecoderCache(*caches)

    def forward(self, tokens, hidden):
        return self.network(decoder_input_ids=tokens, encoder_outputs=(hidden,), cache=self.cache).logits


@pytest.mark.models
def test_a_module_with_a_static_cache_of_its_own_projects_each_input_once(driver):
    network, text = whisper()[0].eval(), torch.tensor([[1, 7, 3, 9]])
    artifact = pipeline.compile(OwnDecoder(network), (text[:, :1], torch.zeros(1, 6, 16)))
    with pipeline.load(artifact) as model, torch.no_grad():
        for hidden in torch.randn(2, 1, 6, 16):
            model.reset()
            logits = torch.cat([model(token, hidden) for token in text.split(1, 1)], 1)
            expected = network(decoder_input_ids=text, encoder_outputs=(hidden,)).logits
            torch.testing.assert_close(logits, expected, atol=1e-4, rtol=1e-4)
        later = sum(timed.dispatch.flops for timed in profile(model, seconds=0, at_least=1))
    # Two layers each project 6 x 16 states to keys and to values.
    everything = sum(dispatch.flops for dispatch in artifact.manifest.entry_points[0].dispatches)
    assert everything - later == 4 * 2 * 6 * 16 * 16
