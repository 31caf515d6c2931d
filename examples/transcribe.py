"""Write down what is said in a WAV file, with Whisper in int8.

    python examples/transcribe.py fox.wav

The compiler makes two entry points of the model, and keeps all its keys and values on the device.
"""

import argparse
import sys
import wave
from pathlib import Path

import numpy as np
from transformers import GenerationConfig, WhisperProcessor

import pipeline

# The most tokens for one piece of 30 seconds.
CONTEXT = 228


def compile_whisper(name):
    return pipeline.compile(name, quantize="int8", context=CONTEXT, dims={"decoder_sequence_length": 1})


def read_wav(path, rate):
    """One channel of samples in -1..1, at this rate."""
    with wave.open(str(path)) as file:
        channels, width, own_rate, count, *_ = file.getparams()
        digits = np.frombuffer(file.readframes(count), np.uint8).reshape(-1, channels, width)
    # Samples are little-endian fractions. Those of one byte are offset, and all others signed.
    fractions = digits @ 256.0 ** np.arange(-width, 0) + (0.5 if width > 1 else 0)
    samples = (fractions % 1 * 2 - 1).mean(1)
    if not (length := round(len(samples) * rate / own_rate)):
        return samples[:0]
    return np.fft.irfft(np.fft.rfft(samples, norm="forward"), length, norm="forward")


def pieces_of(samples, extractor):
    """Whisper takes 30 seconds at a time. It may miss a word at the very start, so silence comes first."""
    rate = extractor.sampling_rate
    step = extractor.n_samples - (silence := rate // 4)
    for start in range(0, len(samples), step):
        piece = np.pad(samples[start : start + step], (silence, 0))
        yield extractor(piece, sampling_rate=rate, return_tensors="np").input_features


def tokens_of(model, features, settings):
    """Yields the likeliest token at each step."""

    def after(token):
        return model["decode"]([[token]])[0, 0]

    model["encode"](features)
    logits = after(settings.decoder_start_token_id)
    if settings.is_multilingual:
        after(max(settings.lang_to_id.values(), key=logits.item))
        after(settings.task_to_id["transcribe"])
    logits = after(settings.no_timestamps_token_id)
    logits[settings.begin_suppress_tokens] = -np.inf
    for _ in range(CONTEXT - 4):
        logits[settings.suppress_tokens] = -np.inf
        if (token := logits.argmax()) == settings.eos_token_id:
            return
        yield token
        logits = after(token)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path, help="PCM, at any sample rate")
    parser.add_argument("--model", default="openai/whisper-tiny", help="a name or a folder")
    parser.add_argument("--artifact", type=Path, help="where to keep the compiled model")
    options = parser.parse_args(arguments)

    processor = WhisperProcessor.from_pretrained(options.model)
    settings = GenerationConfig.from_pretrained(options.model)
    recordings = [read_wav(path, processor.feature_extractor.sampling_rate) for path in options.files]
    is_kept = options.artifact and options.artifact.exists()
    artifact = options.artifact if is_kept else compile_whisper(options.model)
    if options.artifact and not is_kept:
        artifact.save(options.artifact)
    with pipeline.load(artifact) as model:
        for samples in recordings:
            pieces = pieces_of(samples, processor.feature_extractor)
            tokens = [token for features in pieces for token in tokens_of(model, features, settings)]
            text = processor.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
            print(text.strip())


if __name__ == "__main__":
    try:
        main()
    except (pipeline.PipelineError, OSError) as error:
        sys.exit(f"error: {error}")
    except (wave.Error, EOFError) as error:
        sys.exit(f"error: a file is not a WAV file of PCM samples: {str(error) or 'it ends too soon'}")
