"""The shapes of a signature's inputs: the user's, and else those that the file has."""

from collections.abc import Mapping, Sequence

from pipeline._frontends.common.shapes import ANONYMOUS, Dimension, Shapes, bounds_of, fix_shapes
from pipeline._frontends.litert.file import Signature
from pipeline._tensor_ops.tensor import Shape

# A file names no dimensions, so `--dim` has this one: each first axis that is dynamic.
_BATCH = "batch"


def input_shapes(signature: Signature, given: Shapes, signatures: Sequence[Signature]) -> dict[str, Shape]:
    """As in LiteRT, a static input can be resized too, unless the shape fits another signature's namesake."""
    tensors, declared = signature.subgraph.tensors, dict[str, list[int | str]]()
    names_batch = any(isinstance(key, Dimension) for key in given)
    for position, (name, index) in enumerate(signature.inputs.items()):
        own, sizes = tensors.port(index).shape, given.get(name, given.get(f"arr_{position}"))
        if sizes is None:
            declared[name] = list(tensors.default_shape(index))
        elif any(_fits(other, name, sizes) for other in signatures):
            declared[name] = [ANONYMOUS if size is None else size for size in own]
        else:
            # A tensor of unknown rank is written as a scalar.
            declared[name] = [ANONYMOUS] * len(own or sizes)
        if names_batch and own[:1] == (None,):
            declared[name][0] = _BATCH
    return fix_shapes(declared, given)


def default_size_hints(signature: Signature, shapes: Mapping[str, Shape]) -> list[str]:
    """For a model whose shapes do not fit. A converter writes 1 even for an image's dynamic width."""
    tensors = signature.subgraph.tensors
    return [
        f"{name} is dynamic, and has the file's own sizes {list(shapes[name])}. Give others with --shape"
        for name, index in signature.inputs.items()
        if None in tensors.port(index).shape and shapes[name] == tensors.default_shape(index)
    ]


def _fits(signature: Signature, name: str, sizes: Sequence[object]) -> bool:
    if name not in signature.inputs:
        return False
    own = signature.subgraph.tensors.port(signature.inputs[name]).shape
    return len(own) == len(sizes) and all(
        fixed is None or bounds_of(size, f"--shape {name}") == (fixed, fixed)
        for fixed, size in zip(own, sizes, strict=True)
    )
