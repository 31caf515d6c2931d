"""What an encoder-decoder under `--context` is like, whichever framework it comes from.

encode(the encoder's inputs)    computes the cross-attention keys and values, and starts a new text
decode(input_ids) -> logits     appends tokens to that text
"""

from collections.abc import Sequence
from pathlib import Path

from pipeline._frontends.common.shapes import Declared, Shapes, fix_shapes
from pipeline._tensor_ops.tensor import Shape
from pipeline_errors import UsageError

ENCODE, DECODE = "encode", "decode"
TOKENS, MASK = "input_ids", "attention_mask"
# Optimum's names for the dimensions.
BATCH, SOURCE_LENGTH, NEW_LENGTH = "batch_size", "encoder_sequence_length", "decoder_sequence_length"
# The tokens of one call, unless the user gives their range.
NEW_TOKENS = 64

NOT_ENCODED = "the decoder needs an encoded input of the same batch size: call the encoder first"
# The sets of files that make a whole model, the best first.
_OPTIMUM_FILES = (
    ("encoder_model.onnx", "decoder_model_merged.onnx"),
    ("encoder_model.onnx", "decoder_model.onnx", "decoder_with_past_model.onnx"),
)


def past_context(context: int) -> str:
    return f"the text is past the context of {context} tokens. Compile with a larger --context"


def optimum_files(folder: Path) -> list[Path]:
    """The encoder-decoder in a folder that Optimum wrote, or in its `onnx` folder. Empty if there is none."""
    sets = (
        [place / name for name in names] for place in (folder, folder / "onnx") for names in _OPTIMUM_FILES
    )
    return next((files for files in sets if all(map(Path.is_file, files))), [])


def joint_shapes(
    encoder: Declared, shapes: Sequence[Shapes], context: int, batch: int = 1
) -> tuple[dict[str, Shape], Shape]:
    """Those of the encoder's inputs, and that of the decoder's tokens. They have one batch size."""
    if len(shapes) > 1:
        raise UsageError("under --context, each input takes one shape. It may have ranges, as in 1..8x1..512")
    tokens = f"decoder_{TOKENS}" if TOKENS in encoder else TOKENS
    declared = {name: list(shape) for name, shape in encoder.items()}
    defaults = {BATCH: (batch, batch), NEW_LENGTH: (1, min(context, NEW_TOKENS))}
    if isinstance(length := [*declared.get(TOKENS, [0])][-1], str):
        defaults[length] = 1, context
    own_batch = next((shape[0] for shape in declared.values() if shape), BATCH)
    if isinstance(own_batch, str):
        defaults[own_batch] = defaults.pop(BATCH)
    fixed = fix_shapes(declared | {tokens: [own_batch, NEW_LENGTH]}, shapes[0] if shapes else {}, defaults)
    return {name: fixed[name] for name in encoder}, fixed[tokens]
