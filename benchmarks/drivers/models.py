"""The models that are surveyed, and their artifacts."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import onnx

import pipeline
from benchmarks.drivers import networks
from benchmarks.drivers.cache import cached_path, sources_digest
from benchmarks.drivers.chips import Chip
from benchmarks.drivers.reports import description
from benchmarks.engines.ours import linear_source
from benchmarks.problem import SCHEMES, Linear

FORMATS = ("Q4_K", "Q4_0", "Q6_K", "Q8_0")
EXPERT_WIDTH = 768
_COMPILER = ("pipeline", "kernels", "dialect_passes", "pipeline_ir")


@dataclass(frozen=True)
class Model:
    suffix: str
    write: Callable[[Path], object]
    shapes: Sequence[Mapping[str, tuple[int, ...]]] = ()


def _llama(kind: str = "Q4_K", **sizes: int) -> Model:
    return Model(".gguf", lambda path: networks.llama_layer(path, kind, **sizes))


def _from_zoo(name: str, path: Path) -> None:
    from onnx_import import zoo

    onnx.save(zoo.build(name).model, path)


def _linear(linear: Linear, path: Path) -> None:
    onnx.save(linear_source(linear), path)


def _few_rows(scheme: str, folder: Path) -> None:
    folder.mkdir()
    for rows in range(2, 9):
        _linear(Linear(scheme, rows, 2048, 2048), folder / f"rows_{rows}.onnx")


MODELS = {
    **{kind: _llama(kind) for kind in FORMATS},
    "experts": _llama(inner=EXPERT_WIDTH, experts=32),
    "heads_128": _llama(head_width=128),
    "heads_256": _llama(heads=8, head_width=256),
    **{f"rows_{scheme}": Model("", partial(_few_rows, scheme)) for scheme in SCHEMES},
    "minilm_w4": Model(".onnx", partial(_from_zoo, "minilm_onnx_nbits")),
    "minilm_int8": Model(
        ".onnx",
        partial(_from_zoo, "xenova_quantized"),
        [dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), (1, 128))],
    ),
    "resnet18": Model(".onnx", partial(_from_zoo, "resnet18_onnx_qdq")),
    "mobilenet": Model(".onnx", networks.mobilenet),
    "w8a8": Model(".onnx", partial(_linear, Linear("w8a8", 4096, 4096, 4096))),
    "depthwise": Model(".onnx", networks.mobilenet_block),
}


def model_file(name: str) -> Path:
    """A folder has a file for each entry point."""
    model = MODELS[name]
    path = cached_path("models", name, model.suffix, Path(networks.__file__).read_bytes())
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            model.write(written := Path(scratch, path.name))
            written.replace(path)
    return path


def artifact(name: str, chip: Chip, target: str) -> pipeline.Artifact:
    """Without its weights. The target `auto` is the chip as its driver describes it."""
    source, device = model_file(name), description(chip) if target == "auto" else target
    path = cached_path("artifacts", name, ".vkm", source.name, Path(device).name, sources_digest(*_COMPILER))
    if not path.exists():
        files = {file.stem: file for file in sorted(source.iterdir())} if source.is_dir() else source
        whole = pipeline.compile(files, target=device, shapes=MODELS[name].shapes, tuning=False)
        pipeline.Artifact(whole.manifest, whole.shaders, {}).save(path)
    return pipeline.Artifact.read(path)
