"""Putting a module back as it was. A copy of it would still share the globals and closures of its code."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch

from pipeline._frontends.pytorch.tracing.snapshot import Snapshot


@contextmanager
def restored(snapshot: Snapshot, untouched: Iterable[torch.Tensor] = ()) -> Iterator[None]:
    """Its variables, and the elements of its tensors but for those that are known to stay `untouched`."""
    skipped = set(map(id, untouched))
    plain = (x for x in snapshot.tensors().values() if id(x) not in skipped and _is_plain(x))
    saved = [(tensor, tensor.data, tensor.data.clone()) for tensor in plain]
    try:
        yield
    finally:
        snapshot.restore()
        with torch.inference_mode():
            for tensor, memory, values in saved:
                if not tensor.data.is_set_to(memory):
                    tensor.data = memory
                if not _has_same_bytes(memory, values):
                    memory.copy_(values)


def _is_plain(tensor: torch.Tensor) -> bool:
    is_dense = tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_meta)
    return is_dense and type(tensor.data) is torch.Tensor


def _has_same_bytes(first: torch.Tensor, second: torch.Tensor) -> bool:
    flat = (x.resolve_conj().resolve_neg().contiguous().reshape(-1) for x in (first, second))
    return torch.equal(*(tensor.view(torch.uint8) for tensor in flat))
