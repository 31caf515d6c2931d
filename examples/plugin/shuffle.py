"""An op with a kernel of its own: ShuffleNet's shuffle, along the last axis. `shuffle.mlir` tests it."""

import math

import numpy as np

from pipeline import Kernel, OpaqueOp

WORKGROUP = 64


def code(op: OpaqueOp) -> str | None:
    (x,), groups = op.operands, op.attributes.get("groups", 2)
    if not x.shape or x.shape[-1] % groups:
        return None
    count, channels = math.prod(x.shape), x.shape[-1]
    buffer = f"memref<{count}x{x.element}>"
    return f"""
    #source = affine_map<(i) -> (
      i - i mod {channels} + i mod {groups} * {channels // groups} + i mod {channels} floordiv {groups})>
    gpu.func @shuffle(%x: {buffer}, %y: {buffer}) kernel
        attributes {{known_block_size = array<i32: {WORKGROUP}, 1, 1>}} {{
      %i = gpu.global_id x
      %count = arith.constant {count} : index
      %inside = arith.cmpi ult, %i, %count : index
      scf.if %inside {{
        %j = affine.apply #source(%i)
        %element = memref.load %x[%j] : {buffer}
        memref.store %element, %y[%i] : {buffer}
      }}
      gpu.return
    }}"""


def grid(op: OpaqueOp) -> int:
    return math.ceil(math.prod(op.operands[0].shape) / WORKGROUP)


def reference(op: OpaqueOp, x: np.ndarray) -> np.ndarray:
    return x.reshape(*x.shape[:-1], op.attributes.get("groups", 2), -1).swapaxes(-1, -2).reshape(x.shape)


SHUFFLE = Kernel("npu.shuffle", code, grid, reference, shapes=lambda op: [op.operands[0].shape])
