"""Turn text into a WAV file with a Piper voice. The program espeak-ng must be installed, for the phonemes.

python examples/speak.py "The quick brown fox jumps over the lazy dog." -o fox.wav
"""

import argparse
import json
import re
import subprocess
import sys
import textwrap
import unicodedata
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import pipeline

# A longer sentence is spoken in parts.
MOST_PHONEMES = 200
# The model decides how long to speak. A frame is 256 samples, so this allows 24 seconds for a part.
MOST_FRAMES = 2048


def download(voice, suffix):
    locale, speaker, quality = voice.split("-")
    folder = f"{locale.partition('_')[0]}/{locale}/{speaker}/{quality}"
    return Path(hf_hub_download("rhasspy/piper-voices", f"{folder}/{voice}{suffix}"))


def compile_voice(path):
    dims = {"batch_size": 1, "phonemes": (3, 2 * MOST_PHONEMES + 3)}
    return pipeline.compile(path, dims=dims, bounds=MOST_FRAMES)


def phonemes_of(text, language):
    """espeak-ng drops punctuation, which the voice needs for its pauses. So it gets a clause at a time."""
    command, clauses = ["espeak-ng", "-q", "--ipa", "--stdin", "-v", language], []
    for words, mark in re.findall(r"(.+?)([,;:.!?](?!\S)|$)", text, re.DOTALL):
        spoken = subprocess.run(command, input=words, stdout=subprocess.PIPE, encoding="utf-8", check=True)
        clauses.append(" ".join(spoken.stdout.split()) + mark)
    return unicodedata.normalize("NFD", " ".join(clauses))


def inputs_for(phonemes, config):
    """A start mark and the phonemes, each with a blank after it, and then an end mark."""
    numbers = config["phoneme_id_map"]
    marked = "".join(f"{phoneme}_" for phoneme in f"^{phonemes}" if phoneme in numbers) + "$"
    ids = [number for symbol in marked for number in numbers[symbol]]
    scales = [config["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    return {"input": np.int64([ids]), "input_lengths": np.int64([len(ids)]), "scales": np.float32(scales)}


def speak(model, config, text):
    """Yields the samples of each sentence."""
    for sentence in re.split(r"(?<=[.!?]) ", phonemes_of(text, config["espeak"]["voice"])):
        for part in textwrap.wrap(sentence, MOST_PHONEMES):
            yield model(**inputs_for(part, config)).ravel()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("text", nargs="?", help="what to say; by default, standard input")
    parser.add_argument("-o", "--output", type=Path, default="speech.wav")
    parser.add_argument("--voice", default="en_US-ljspeech-medium", help="one of rhasspy/piper-voices")
    parser.add_argument("--seed", type=int, default=0, help="another gives another reading")
    parser.add_argument("--artifact", type=Path, help="where to keep the compiled voice")
    options = parser.parse_args(arguments)

    text = sys.stdin.read() if options.text is None else options.text
    config = json.loads(download(options.voice, ".onnx.json").read_bytes())
    is_kept = options.artifact and options.artifact.exists()
    artifact = options.artifact if is_kept else compile_voice(download(options.voice, ".onnx"))
    if options.artifact and not is_kept:
        artifact.save(options.artifact)
    with pipeline.load(artifact) as model:
        model.seed(options.seed)
        samples = np.concatenate([[], *speak(model, config, text)])

    rate = config["audio"]["sample_rate"]
    with wave.open(str(options.output), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((samples * 32767).round().astype(np.int16))
    print(f"Wrote {options.output}: {len(samples) / rate:.1f} s")


if __name__ == "__main__":
    try:
        main()
    except (pipeline.PipelineError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
