"""How much a prompt's rounded activations change a language model's predictions, beside llama.cpp's."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

import gguf
import numpy as np
from torch_mlir import ir

import pipeline
from benchmarks.problem import Array
from benchmarks.table import Table
from benchmarks.trial import relative_error
from pipeline._artifact.language import ADVANCE, LOGITS
from pipeline._driver.options import Precision
from pipeline._frontends.common.functions import return_of
from pipeline.runtime import Device, DeviceInfo
from pipeline_ir import signature
from pipeline_ir.attributes import NAME, SHAPE
from pipeline_ir.locations import describe_location
from pipeline_ir.signature import update_type
from pipeline_ir.traversal import functions_by_name, top_level_ops

POSITIONS = 512
# A chapter of Python's language reference.
_TEXT = " ".join(topics["execmodel"].replace("*", "").replace("=", "").split()[:POSITIONS])
_PEER = "llama.cpp, on the CPU"
# conda-forge's build hands a batch of 32 or more to BLAS, in f32.
_OWN_KERNELS = ("-dev", "none", "--ubatch-size", "16")


class Mode(NamedTuple):
    """A software driver stands in for a GPU of this vendor."""

    name: str
    vendor_id: int
    has_matrices: bool
    precision: Precision | None = None


WITH_DOT_PRODUCTS = Mode("default, with packed dot products", 0x1002, has_matrices=False)
IN_F16 = Mode("--precision f16, on matrices", 0x1002, has_matrices=True, precision="f16")
MODES = (
    WITH_DOT_PRODUCTS,
    Mode("default, on int8 matrices", 0x10DE, has_matrices=True),
    Mode("default, on Apple's profile", 0x106B, has_matrices=False),
    IN_F16,
)


def run(path: Path | None = None, modes: Sequence[Mode] = MODES) -> Table:
    """It fails if one of ours diverges more than llama.cpp does."""
    from language import llama_cpp

    with tempfile.TemporaryDirectory() as folder:
        path = path or llama_cpp.smollm(Path(folder), "Q4_K_M")
        table = Table(
            f"{path.name}: KL divergence from f32 arithmetic, over {POSITIONS} positions of a prompt"
        )
        in_f32 = llama_cpp.quantize(path, "F32", into=Path(folder))
        tokens, exact = (x[:POSITIONS] for x in llama_cpp.logits_at_each(in_f32, _TEXT, *llama_cpp.EXACT))
        results = {_PEER: llama_cpp.logits_at_each(path, _TEXT, *_OWN_KERNELS)[1][:POSITIONS]}
        device = Device()
        for name, target, precision in _ways(device.info, modes):
            results[name] = _our_logits(path, tokens, device, target, precision)
    means = {}
    for name, logits in results.items():
        divergences, same = divergence(exact, logits), exact.argmax(-1) == logits.argmax(-1)
        means[name] = float(divergences.mean())
        row = {"mean": means[name], "worst": float(divergences.max()), "same token, %": 100 * same.mean()}
        table.rows.append({"activations": name, **row})
    table.failed = not all(mean <= means[_PEER] for mean in means.values())
    return table


def divergence(exact: Array, logits: Array) -> Array:
    """In nats, for each row."""
    wanted, given = (x - np.logaddexp.reduce(x, -1, keepdims=True) for x in np.float64([exact, logits]))
    return (np.exp(wanted) * (wanted - given)).sum(-1)


def _ways(device: DeviceInfo, modes: Sequence[Mode]) -> list[tuple[str, DeviceInfo, Precision | None]]:
    if device.kind != "software":
        return [("default", device, None), ("--precision f16", device, "f16")]
    gpu = replace(device, kind="integrated", features=(*device.features, "int8_dot_accelerated"))
    return [
        (name, replace(gpu, vendor_id=vendor, matrix_shapes=gpu.matrix_shapes * has_matrices), precision)
        for name, vendor, has_matrices, precision in modes
        if gpu.matrix_shapes or not has_matrices
    ]


def _our_logits(
    path: Path, tokens: Array, device: Device, target: DeviceInfo, precision: Precision | None
) -> Array:
    """The model turns only the last token's row into logits, in f32. This does the same for every row."""
    hooks = {"imported": _return_last_layer}
    artifact = pipeline.compile(path, target=target, precision=precision, context=POSITIONS, hooks=hooks)
    with pipeline.load(artifact, device) as model:
        _, hidden = model[ADVANCE](tokens, np.arange(len(tokens), dtype=np.int32))
        last = model[LOGITS]()
    file = gguf.GGUFReader(path)
    weights = {
        tensor.name.removesuffix(".weight"): gguf.dequantize(tensor.data, tensor.tensor_type)
        for tensor in file.tensors
        if not tensor.name.startswith("blk.")
    }
    (epsilon,) = (field.contents() for name, field in file.fields.items() if name.endswith("rms_epsilon"))
    normed = hidden / np.sqrt(np.square(hidden).mean(-1, keepdims=True) + epsilon) * weights["output_norm"]
    logits = normed @ weights.get("output", weights["token_embd"]).T
    if not (error := relative_error(logits[-1], last)) < 1e-4:
        raise AssertionError(f"the last position's logits are {error:.2g} from the model's own")
    return logits


def _return_last_layer(module: ir.Module) -> None:
    functions = functions_by_name(module)
    functions.pop(f"{ADVANCE}_of_one").erase()
    main = functions[ADVANCE]
    *_, last = (op for op in top_level_ops(main) if describe_location(op.location).startswith("blk."))
    attributes, old = signature.result_attributes(main), return_of(main)
    with module.context, ir.InsertionPoint(old), old.location:
        ir.Operation.create("func.return", operands=[old.operands[0], last.result, *old.operands[1:]])
        old.erase()
        update_type(main)
        shape = ir.ArrayAttr.get([ir.StringAttr.get(size) for size in ("s0", str(last.result.type.shape[1]))])
        attributes.insert(1, NAME.entry("hidden") | {SHAPE.name: shape})
        signature.set_result_attributes(main, attributes)
