"""A language model in a Hugging Face folder, with its weights in safetensors."""

import json
import re
from collections.abc import Iterator
from itertools import count, takewhile
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from pipeline._frontends.common.hub_folder import WEIGHTS_FILE, indexed_shards
from pipeline._frontends.llm import weights
from pipeline._frontends.llm.checkpoint import FLOATS, ROUTER, Checkpoint, Hyperparameters, Vocabulary
from pipeline._frontends.llm.hub_config import HubConfig
from pipeline._frontends.llm.hub_vocabulary import read_vocabulary
from pipeline_errors import CompileError, ModelError, UsageError
from pipeline_ir.dtypes import Array

_DTYPES = {**FLOATS, "I32": np.int32}
# For each name in GGUF, those that transformers may use. `{}` is an expert's number.
_MODULES = {
    "token_embd": ["embed_tokens"],
    "output_norm": ["norm"],
    "output": ["lm_head"],
    "attn_norm": ["input_layernorm"],
    **{f"attn_{part}": [f"self_attn.{part}_proj"] for part in ("q", "k", "v", "qkv")},
    **{f"attn_{part}_norm": [f"self_attn.{part}_norm"] for part in ("q", "k")},
    "attn_output": ["self_attn.o_proj"],
    "post_attention_norm": ["post_attention_layernorm"],
    "ffn_norm": ["pre_feedforward_layernorm"],
    "post_ffw_norm": ["post_feedforward_layernorm"],
    "ffn_gate": ["mlp.gate_proj"],
    "ffn_up": ["mlp.up_proj", "mlp.gate_up_proj"],
    "ffn_down": ["mlp.down_proj"],
    "ffn_gate_inp": ["mlp.gate", "block_sparse_moe.gate"],
    "ffn_gate_exps": ["mlp.experts.{}.gate_proj", "block_sparse_moe.experts.{}.w1"],
    "ffn_down_exps": ["mlp.experts.{}.down_proj", "block_sparse_moe.experts.{}.w2"],
    "ffn_up_exps": ["mlp.experts.{}.up_proj", "block_sparse_moe.experts.{}.w3"],
}
_NAME = re.compile(r"(?:blk\.(\d+)\.)?(\w+)\.(weight|bias)")
_WRAPPING = re.compile(r"^(model\.|language_model\.)+")
_NOT_FOR_TEXT = re.compile(r"\b(vision_tower|multi_modal_projector|rotary_emb)\.")


class HubCheckpoint(Checkpoint[Array]):
    def __init__(self, folder: Path, quantize: str | None) -> None:
        self.path, self._quantize = folder, quantize
        self._config = HubConfig(folder)
        self._family, self._packing = self._config.family, self._config.packing
        self.trained_context = self._config.trained_context
        if quantize and self._packing.values:
            raise UsageError(f"--quantize is for float weights, and those of {folder} are quantized already")
        self._tensors = {_WRAPPING.sub("", name): x for path in _shards(folder) for name, x in _mapped(path)}
        if self._config.is_tied:
            self._tie_head()
        # GPTQ writes a bias of zeros where the model has none.
        self.unread = {name: x for name, x in self._tensors.items() if not self._is_foreign(name) or x.any()}

    def hyperparameters(self, context: int) -> Hyperparameters:
        if not (self._config.is_tied or self.has("output.weight")):
            raise ModelError(f"{self.path} lacks the tensor lm_head.weight, and its embedding is not tied")
        return self._config.hyperparameters(context)

    def vocabulary(self) -> Vocabulary:
        return read_vocabulary(self.path, self._config.whole, self._family)

    def has(self, name: str) -> bool:
        own = self.own_name(name)
        return self._holds(own) and not self._is_foreign(own)

    def matrix(self, name: str) -> weights.Matrix:
        return self._matrix(self.own_name(name), None if ROUTER in name else self._quantize)

    def experts(self, name: str) -> list[weights.Matrix]:
        pattern = self.own_name(name)
        names = [pattern.format(0), *takewhile(self._holds, map(pattern.format, count(1)))]
        return [self._matrix(expert, self._quantize) for expert in names]

    def vector(self, name: str) -> Array:
        vector = self._take(self.own_name(name)).astype(np.float32)
        return vector + np.float32(self._family.gain_offset) if name.endswith("norm.weight") else vector

    def own_name(self, name: str) -> str:
        layer, module, kind = _NAME.findall(name)[0]
        if module == "ffn_norm" and not self._family.post_norms:
            module = "post_attention_norm"
        names = [f"layers.{layer}.{own}.{kind}" if layer else f"{own}.{kind}" for own in _MODULES[module]]
        return next(filter(self._holds, names), names[0])

    def _tie_head(self) -> None:
        """A file may keep the shared table under either name, or both. Two that differ stay apart."""
        if (head := self._tensors.get("lm_head.weight")) is not None:
            embedding = self._tensors.setdefault("embed_tokens.weight", head)
            if embedding is head or np.array_equal(head, embedding):
                del self._tensors["lm_head.weight"]

    def _is_foreign(self, name: str) -> bool:
        """Whether it is a bias that the model of these settings does not have."""
        return name.endswith(".bias") and not self._config.has_bias(name.removesuffix(".bias"))

    def _holds(self, name: str) -> bool:
        first = name.format(0)
        return first in self._tensors or first.replace(".weight", ".qweight") in self._tensors

    def _matrix(self, name: str, quantize: str | None) -> weights.Matrix:
        module, packing = name.removesuffix(".weight"), self._packing
        if f"{module}.qweight" not in self._tensors:
            array = self._take(name)
            with self.naming(name):
                return weights.quantized(array, quantize) if quantize else weights.from_array(array)
        codes, zeros, scales = (
            self._take(f"{module}.{suffix}") for suffix in ("qweight", "qzeros", "scales")
        )
        group_size = packing.count("group_size", least=-1)
        with self.naming(name):
            if packing.text("quant_method") == "awq":
                return weights.from_awq(codes, zeros, scales, group_size=group_size)
            groups = self._take(f"{module}.g_idx") if f"{module}.g_idx" in self._tensors else None
            version = 2 if packing.text("checkpoint_format", packing.text("format", "")) == "gptq_v2" else 1
            bits = packing.count("bits")
            return weights.from_gptq(
                codes, zeros, scales, groups, bits=bits, group_size=group_size, version=version
            )


def _shards(folder: Path) -> list[Path]:
    if (single := folder / WEIGHTS_FILE).exists():
        return [single]
    if shards := indexed_shards(folder):
        return shards
    if len(others := list(folder.glob("*.safetensors"))) != 1:
        raise ModelError(
            f"{folder} has no model.safetensors, and no index of its parts. "
            "Loading the model with transformers and saving it again writes them"
        )
    return others


def _mapped(path: Path) -> Iterator[tuple[str, Array]]:
    """A file's tensors, as views of a memory map. safetensors only checks it, as it would copy them."""
    if not path.is_file():
        raise ModelError(f"{path}: no such file")
    try:
        safe_open(path, "numpy")
    except SafetensorError as error:
        raise ModelError(f"{path} is truncated or damaged: {error}") from None
    data = np.asarray(np.memmap(path, np.uint8, "r"))
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    for name, entry in json.loads(data[8:start].tobytes()).items():
        if name == "__metadata__" or _NOT_FOR_TEXT.search(name):
            continue
        if entry["dtype"] not in _DTYPES:
            raise CompileError(
                f"{path}: the tensor {name} is of type {entry['dtype']}, which is not supported"
            )
        first, last = entry["data_offsets"]
        yield name, data[start + first : start + last].view(_DTYPES[entry["dtype"]]).reshape(entry["shape"])
