"""An artifact's signature, dispatches and memory, as plain data."""

from typing import Any

from pipeline._artifact.manifest import Dispatch, Manifest, TensorInfo
from pipeline._tools.report.outline import described_controls


def memory_bytes(manifest: Manifest) -> dict[str, int]:
    keys = {"weights": "weight_bytes", "arena": "arena_bytes", "state": "state_bytes"}
    return {
        key: sum(buffer.size for buffer in manifest.buffers if buffer.kind == kind)
        for kind, key in keys.items()
    }


def summarize(manifest: Manifest) -> dict[str, Any]:
    return {
        "target": manifest.target,
        "features": manifest.features,
        "kernels": len(manifest.kernels),
        **memory_bytes(manifest),
        "state": [_tensor(tensor) for tensor in manifest.state],
        "entry_points": [
            {
                "name": entry.name,
                "inputs": [_tensor(tensor) for tensor in entry.inputs],
                "outputs": [_tensor(tensor) for tensor in entry.outputs],
                "changed_inputs": [tensor.name for tensor in entry.changed],
                "dispatches": [_dispatch(manifest, dispatch) for dispatch in entry.dispatches],
                "controls": described_controls(entry),
            }
            for entry in manifest.entry_points
        ],
    }


def _tensor(tensor: TensorInfo) -> dict[str, Any]:
    ranges = [
        {"axis": range_.axis, "name": range_.name, "least": range_.least, "most": tensor.shape[range_.axis]}
        for range_ in tensor.ranges
    ]
    return (
        {"name": tensor.name, "dtype": tensor.dtype, "shape": tensor.shape}
        | ({"ranges": ranges} if ranges else {})
        | ({"scale": tensor.scale, "zero_point": tensor.zero_point} if tensor.scale else {})
    )


def _dispatch(manifest: Manifest, dispatch: Dispatch) -> dict[str, Any]:
    kernel = manifest.kernels[dispatch.kernel]
    return {
        "name": dispatch.name,
        "kind": kernel.kind,
        "description": dispatch.description,
        "source": dispatch.source,
        "kernel": dispatch.kernel,
        "grid": dispatch.grid,
        "workgroup": kernel.workgroup,
        "flops": dispatch.flops,
        "bytes_moved": dispatch.bytes_moved,
    }
