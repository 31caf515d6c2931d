"""Models of every format, as upstream linalg on static tensors with Q/DQ as quant ops.

The front ends never import each other. Whatever needs two of them is put together here.
"""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from torch_mlir import ir

from pipeline._extras import require_extra
from pipeline._frontends.common.encoder_decoder import optimum_files
from pipeline._frontends.common.entries import merge_entries
from pipeline._frontends.common.functions import functions, module_ops
from pipeline._frontends.common.shapes import Shapes, for_each_model
from pipeline._frontends.llm.sources import is_checkpoint, is_language_model, model_files, opened
from pipeline._tensor_ops.opaque import Builder, ResultType
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import ModelError, UsageError
from pipeline_ir import signature
from pipeline_ir.attributes import AFTER
from pipeline_ir.context import create_context, importing
from pipeline_ir.foreign import is_mlir
from pipeline_ir.traversal import symbol_name

__all__ = [
    "companion_files",
    "format_of",
    "import_mlir",
    "import_model",
    "is_from_transformers",
    "is_language_model",
    "lower_with_ranges",
    "opened",
    "parts_of",
]

_FORMATS = {".mlir": "mlir", ".mlirbc": "mlir", ".pt2": "torch", ".onnx": "onnx", ".tflite": "litert"}


def import_model(
    source: Any,
    *,
    example_inputs: Any = None,
    shapes: Sequence[Shapes] = (),
    context: ir.Context | None = None,
    may_stay_dynamic: bool = False,
    cached_tokens: int | None = None,
) -> ir.Module:
    """A new module with one public function per entry point. `source` is left as it was.

    With `may_stay_dynamic`, MLIR that is given no shapes keeps its `?`. With `cached_tokens`, an ONNX
    decoder or encoder-decoder keeps its past as state.
    """
    if isinstance(source, ir.Module):
        context = source.context
    sources = source if isinstance(source, Mapping) else {"main": source}
    if not sources:
        raise UsageError("the dict of models is empty")
    formats = {format_of(model) for model in (parts_of(source) if cached_tokens else sources.values())}
    if cached_tokens and formats != {"onnx"}:
        raise UsageError(
            "--context is for a language model in GGUF or from Hugging Face, an ONNX decoder, "
            "or an encoder-decoder of Optimum or transformers"
        )
    with importing(context or create_context()) as context:
        if formats == {"torch"}:
            require_extra("torch", "PyTorch models")
            from pipeline._frontends.pytorch import import_programs

            examples = example_inputs if source is sources else {"main": example_inputs}
            return import_programs(sources, examples or {}, shapes)
        if source is sources and not cached_tokens:
            # PyTorch's models go together, since they may share buffers.
            in_torch = {name: model for name, model in sources.items() if format_of(model) == "torch"}
            parts = dict((None, in_torch) if name in in_torch else (name, x) for name, x in sources.items())
            load = partial(
                import_model,
                example_inputs=example_inputs,
                context=context,
                may_stay_dynamic=may_stay_dynamic,
            )
            return merge_entries(
                for_each_model(parts, shapes, lambda name, own: load(parts[name], shapes=own))
            )
        if formats == {"onnx"}:
            require_extra("onnx", "ONNX models")
            from pipeline._frontends.onnx import import_onnx

            keys = list(sources) if source is sources else []
            return import_onnx(
                parts_of(source), shapes=shapes, context=context, cached_tokens=cached_tokens, keys=keys
            )
        if formats == {"litert"}:
            require_extra("litert", "LiteRT models")
            from pipeline._frontends.litert import import_litert

            return import_litert(parts_of(source)[0], shapes=shapes, context=context)
        from pipeline._frontends.mlir.source import read_mlir

        import_mlir(module := read_mlir(source), shapes, may_stay_dynamic=may_stay_dynamic)
        return module


def import_mlir(module: ir.Module, shapes: Sequence[Shapes], *, may_stay_dynamic: bool = False) -> None:
    """In place. IR that the back end printed stays as it is, and goes on from where it was."""
    if AFTER.is_on(module.operation):
        return
    from pipeline._frontends.mlir.inlining import inline_calls
    from pipeline._frontends.mlir.keep import mark_kept_ops
    from pipeline._frontends.mlir.lowering import lower_mlir
    from pipeline._frontends.mlir.stablehlo.exports import adopt_jax_interface
    from pipeline._frontends.mlir.stablehlo.spellings import respell
    from pipeline._frontends.mlir.torch_values import torch_name

    # torch-mlir spells an ONNX model in `torch.operator "onnx.Conv"` and its like.
    if any(torch_name(op).startswith("onnx.") for op in module_ops(module)):
        inline_calls(module)
        _import_onnx_operators(module, shapes)
    else:
        adopt_jax_interface(module)
        respell(module)
        mark_kept_ops(module)
        inline_calls(module)
        lower_mlir(module, shapes, may_stay_dynamic=may_stay_dynamic)


def lower_with_ranges(
    create: Builder, operands: Sequence[Tensor], results: Sequence[ResultType]
) -> list[Tensor] | None:
    """Any front end's opaque op, as a plugin lowers it on `?`. Only the MLIR front end can pad that."""
    from pipeline._frontends.mlir import ranged_lowerings

    return ranged_lowerings.lower_with_ranges(create, operands, results)


def _import_onnx_operators(module: ir.Module, shapes: Sequence[Shapes]) -> None:
    """Each entry point is turned back into the ONNX model that it spells, and imported as that."""
    require_extra("onnx", "ONNX operators in MLIR")
    from pipeline._frontends.mlir.onnx_operators import model_of

    imported: dict[str | None, ir.Module] = {}
    for entry in signature.entry_points(module):
        model = model_of(entry)
        imported[symbol_name(entry)] = import_model(model, shapes=shapes, context=module.context)
        entry.erase()
    merged = merge_entries(imported)
    for function in functions(merged):
        module.body.append(function)


def parts_of(source: Any) -> list[Any]:
    """The models in a dict, a list or a folder of Optimum's, or else the one model. Files are `Path`s."""
    if isinstance(source, Mapping | list | tuple):
        models = source.values() if isinstance(source, Mapping) else source
        return [part for model in models for part in parts_of(model)]
    if isinstance(source, str | os.PathLike):
        return optimum_files(Path(source)) or [Path(source)]
    return [source]


def is_from_transformers(source: Any) -> bool:
    return ("transformers", "PreTrainedModel") in _classes_of(source)


def _classes_of(source: Any) -> list[tuple[str, str]]:
    """By package and name, so that asking imports no framework."""
    return [(kind.__module__.partition(".")[0], kind.__name__) for kind in type(source).__mro__]


def format_of(source: Any) -> str:
    if isinstance(source, str | os.PathLike):
        return _format_of_file(source)
    if is_mlir(source):
        return "mlir"
    if isinstance(source, list | tuple):
        raise UsageError(
            "several models in a list are the parts of an encoder-decoder, which needs --context N. "
            "For an entry point each, give a dict"
        )
    classes = _classes_of(source)
    if ("torch", "Module") in classes or ("torch", "ExportedProgram") in classes:
        return "torch"
    if ("jax", "Exported") in classes:
        return "mlir"
    if classes[0][1] == "ModelProto":
        return "onnx"
    if classes[0][1] == "LiteRTModel" or (isinstance(source, bytes) and source[4:8] == b"TFL3"):
        return "litert"
    raise UsageError(
        f"cannot compile a {type(source).__name__}: give a path, an nn.Module, an ExportedProgram, "
        "an ONNX ModelProto, a LiteRT model's bytes, an MLIR module, a JAX export, or a dict of them"
    )


def _format_of_file(source: str | os.PathLike[str]) -> str:
    path = Path(source)
    if is_checkpoint(source):
        raise UsageError(
            f"{path} is a language model or from Hugging Face, and cannot share an artifact with other models"
        )
    if not path.exists():
        raise ModelError(f"{path}: no such file")
    if optimum_files(path):
        raise UsageError(
            f"{path} holds an encoder-decoder. Give the most tokens of a text, as in: --context 448"
        )
    if path.is_dir():
        raise ModelError(f"{path} is a directory, not a model: it has no config.json")
    if path.suffix.lower() not in _FORMATS:
        suffixes = ", ".join([*_FORMATS, ".gguf"])
        raise ModelError(f"{path}: unknown kind of model. The extension must be one of {suffixes}")
    if not os.access(path, os.R_OK):
        raise ModelError(f"{path}: permission denied")
    if path.is_file() and not path.stat().st_size:
        raise ModelError(f"{path} is empty")
    return _FORMATS[path.suffix.lower()]


def companion_files(path: Path) -> list[Path]:
    """What is read with a model: external data, the other parts of a GGUF file, or a folder's contents."""
    if is_checkpoint(path):
        return model_files(path)
    if files := optimum_files(path):
        return [*files, *(other for file in files for other in companion_files(file))]
    # Every external tensor has this key, and most models have none. Parsing takes longer than looking.
    if path.suffix.lower() == ".onnx" and path.is_file() and b"location" in path.read_bytes():
        require_extra("onnx", "ONNX models")
        from pipeline._frontends.onnx.external import external_tensors, location_of
        from pipeline._frontends.onnx.model import read_model

        return [path.parent / location_of(tensor) for tensor in external_tensors(read_model(path).proto)]
    return []
