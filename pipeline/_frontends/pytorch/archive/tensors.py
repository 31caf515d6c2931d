"""A .pt2's weights and constants: raw bytes, or for torchao's tensor classes a restricted pickle."""

import importlib
import io
import json
import pickletools
import re
from functools import cache
from typing import Any

import numpy as np
import torch
from torch._export.serde import schema, serialize
from torchao.quantization import granularity

from pipeline._frontends.pytorch.archive.members import Members, NeedsCodeError
from pipeline._frontends.pytorch.archive.names import attribute_path, refuse_object
from pipeline._frontends.pytorch.archive.records import read_record
from pipeline_errors import ModelError

# Each declares its tensor classes safe to unpickle as it is imported, which `import torchao` does not do.
_PROTOTYPES = (
    "torchao.prototype.float8_opaque_tensor",
    "torchao.prototype.mx_formats",
    "torchao.prototype.quantization.float8_static_quant.prototype_float8_tensor",
    "torchao.prototype.quantization.int4",
    "torchao.prototype.quantization.int8_lut_tensor.int8_lut_tensor",
    "torchao.prototype.quantization.uintx.uintx_bit_packed_tensor",
)


def read_tensors(members: Members, kind: str, program: str) -> dict[str, torch.Tensor]:
    """The "weights" or the "constants" of a program, by their names in the model."""
    folder = f"data/{kind}"
    # Before PyTorch 2.9 they were one pickle.
    if (whole := f"{folder}/{program}.pt") in members:
        tensors = _unpickle(members.read(whole), whole)
        return {attribute_path(name): _tensor(value, name) for name, value in tensors.items()}

    # Tensors that shared memory share a member, and so share memory again.
    @cache
    def memory(member: str) -> torch.Tensor:
        return torch.from_numpy(np.frombuffer(members.read(f"{folder}/{member}"), np.uint8).copy())

    def read(name: str, payload: Any) -> torch.Tensor:
        if payload.tensor_meta is None:
            refuse_object(name)
        if payload.use_pickle:
            return _tensor(_unpickle(members.read(f"{folder}/{payload.path_name}"), name), name)
        meta, raw = payload.tensor_meta, memory(payload.path_name)
        shape, dtype = serialize.deserialize_size(meta.sizes), serialize.deserialize_scalar_type(meta.dtype)
        if 0 in shape:
            tensor = torch.empty(shape, dtype=dtype)
        elif not len(raw):
            raise ModelError(
                f"{members.path} has no values for {name}. Export the model with its real weights"
            )
        else:
            strides = serialize.deserialize_stride(meta.strides)
            offset = serialize.deserialize_storage_offset(meta.storage_offset)
            tensor = raw.view(dtype).as_strided(shape, strides, offset)
        return torch.nn.Parameter(tensor, meta.requires_grad) if payload.is_param else tensor

    listing = json.loads(members.read(f"{folder}/{program}_{kind}_config.json"))
    payloads = read_record(schema.PayloadConfig, listing).config
    return {attribute_path(name): read(name, payload) for name, payload in payloads.items()}


def _tensor(value: object, name: str) -> torch.Tensor:
    return value if isinstance(value, torch.Tensor) else refuse_object(name)


def _unpickle(data: bytes, name: str) -> Any:
    """Builds only tensors, and the classes that are declared with `torch.serialization.add_safe_globals`."""
    if not data:
        return {}
    pickled = torch._C.PyTorchFileReader(io.BytesIO(data)).get_record("data.pkl")
    for opcode, argument, _ in pickletools.genops(pickled):
        if opcode.name == "GLOBAL":
            for package in filter(str(argument).startswith, _PROTOTYPES):
                importlib.import_module(package)
        elif isinstance(argument, str) and not re.fullmatch(r"[\w.:-]*", argument):
            # Tracing turns the names of a tensor's attributes into code.
            raise NeedsCodeError(f"{name} is a pickle with the text {argument!r:.80}, which is not a name")
    # torchao declares only some of these records. Leaving the block withdraws all that it was given.
    granularities = {member for member in vars(granularity).values() if _is_granularity(member)}
    with torch.serialization.safe_globals(list(granularities - {*torch.serialization.get_safe_globals()})):
        if unknown := torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(data)):
            raise NeedsCodeError(f"{name} is a pickle that needs {', '.join(sorted(unknown)):.200}")
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)


def _is_granularity(member: object) -> bool:
    return isinstance(member, type) and issubclass(member, granularity.Granularity)
