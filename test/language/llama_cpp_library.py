"""Asks llama.cpp's library about a vocabulary. Its programs would load the file again for each text.

python llama_cpp_library.py LIBRARY FILE.gguf < TEXTS.json
"""

import json
import sys
from ctypes import CDLL, Structure, c_bool, c_byte, c_int32, c_void_p, create_string_buffer


class ModelParameters(Structure):
    """`llama_model_params`, of the release that the Makefile pins."""

    _fields_ = (("placement", c_void_p * 8), ("vocab_only", c_bool), ("other_flags", c_byte * 7))


def main(library_path, model_path):
    library = CDLL(library_path)
    library.llama_model_default_params.restype = ModelParameters
    library.llama_model_load_from_file.restype = library.llama_model_get_vocab.restype = c_void_p
    parameters = library.llama_model_default_params()
    parameters.vocab_only = True
    if not (model := library.llama_model_load_from_file(model_path.encode(), parameters)):
        sys.exit(1)
    vocabulary = c_void_p(library.llama_model_get_vocab(c_void_p(model)))

    def tokenize(text):
        tokens = (c_int32 * (4 * len(text) + 8))()
        return tokens[: library.llama_tokenize(vocabulary, text, len(text), tokens, len(tokens), True, True)]

    def piece(token):
        text = create_string_buffer(1024)
        size = library.llama_token_to_piece(vocabulary, token, text, len(text), 0, False)
        return text.raw[:size].hex()

    everything = range(library.llama_vocab_n_tokens(vocabulary))
    library.llama_vocab_is_eog.restype = c_bool
    answer = {
        "tokens": [tokenize(text.encode()) for text in json.load(sys.stdin)],
        "ends": [token for token in everything if library.llama_vocab_is_eog(vocabulary, token)],
        "pieces": list(map(piece, everything)),
    }
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
