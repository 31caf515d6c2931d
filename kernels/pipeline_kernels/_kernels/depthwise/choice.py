"""Which kernel a depthwise convolution gets, and what else is worth timing."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.window import Window
from pipeline_kernels._kernels.choice import Choice
from pipeline_kernels._kernels.config import Config
from pipeline_kernels._kernels.depthwise.tiled import DepthwiseConfig
from pipeline_kernels._kernels.elementwise.choice import general_config
from pipeline_kernels._kernels.linear.choice import scheme_of, shape_text
from pipeline_kernels._kernels.sizing import SMALL_PROBLEM, even_share
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._targets import Target

FAMILIES = (DepthwiseConfig,)
# A window of up to so many taps has no loop.
_UNROLLED = 9


@dataclass(frozen=True, kw_only=True)
class DepthwiseChoice(Choice):
    default: DepthwiseConfig
    contraction: Contraction
    window: Window

    def tuned(self, changes: Mapping[str, Any], options: KernelOptions) -> Config:
        """Changes that do not name this family are meant for the linears."""
        if changes.get("variant") != DepthwiseConfig.family:
            return self.default
        changed = DepthwiseConfig.like({**self.default.fields(), **changes})
        return changed.legal(self.contraction, self.window, options.target)

    def candidates(self, options: KernelOptions) -> Sequence[Config]:
        others = (config.legal(self.contraction, self.window, options.target) for config in self._others())
        return list(dict.fromkeys([self.default, *others]))

    def _others(self) -> Iterator[DepthwiseConfig]:
        config, fields = self.default, self.default.fields()
        for name in ("width", "height", "channels", "workgroup"):
            size = getattr(config, name)
            yield from (config.like(fields | {name: changed}) for changed in (size * 2, size // 2))
        yield from (replace(config, depth=depth) for depth in (self.window.taps, self.window.span, 1))
        yield replace(config, uniform_channels=not config.uniform_channels)
        yield replace(config, channels=1, height=2, width=8)
        yield from (replace(config, packed_dot=False, float_products=floats) for floats in (True, False))


def choose_depthwise(contractions: list[Contraction], target: Target, sample: tuple[int, ...]) -> Choice:
    """A sum without a window, as in a batch of matrix-vector products, has no loads to share."""
    contraction, *others = contractions
    kind = f"depthwise_{scheme_of(contraction)}"
    if others or (window := contraction.window) is None:
        return Choice(kind, general_config(contraction.op.parent, target))
    return DepthwiseChoice(
        kind,
        problem=f"{kind} {shape_text(contraction, sample)}",
        default=_default(contraction, window, target).legal(contraction, window, target),
        sample=sample,
        contraction=contraction,
        window=window,
    )


def _default(contraction: Contraction, window: Window, target: Target) -> DepthwiseConfig:
    """Four channels are a word of bytes, or a vector of floats. The patch is the one that wastes least."""
    if target.simd_lanes and (config := _along_patches(contraction, window, target.simd_lanes)):
        return config
    # A software driver takes long to compile each load, and runs the loop as fast.
    is_unrolled = window.taps <= _UNROLLED and not target.simd_lanes
    is_packed = contraction.is_int8 and target.has_fast_dot
    # Floats that do not fill a vector each need an address, and a loop keeps a row's addresses at hand.
    channels = 2 if contraction.sizes.batch % 4 and contraction.product_type == "f32" else 4
    positions = 4 if is_unrolled or is_packed or target.simd_lanes or not target.has_few_registers else 3
    area = max(1, positions // contraction.sizes.columns)
    # A loop over the window's rows shares loads only along a row.
    heights = (2, 1, area) if is_unrolled else (1, 2, area)
    height, width = min(
        ((height, area // height) for height in heights if area % height == 0),
        key=lambda patch: -(-window.height // patch[0]) * -(-window.width // patch[1]),
    )
    return DepthwiseConfig(
        channels=channels,
        height=height,
        width=width,
        depth=window.taps if is_unrolled else even_share(window.span, _UNROLLED),
        workgroup=target.workgroup,
        packed_dot=is_packed,
        float_products=True,
    )


def _along_patches(contraction: Contraction, window: Window, simd: int) -> DepthwiseConfig | None:
    """A CPU's lanes share the weights, if there are patches enough. One load takes a lane's channels."""
    sizes, is_unrolled = contraction.sizes, window.taps <= _UNROLLED
    height, width = min(2 if is_unrolled else 1, window.height), even_share(window.width, 8)
    if sizes.columns > 1 or sizes.rows < simd * height * width or math.prod(sizes) < SMALL_PROBLEM // 8:
        return None
    return DepthwiseConfig(
        channels=2 if contraction.product_type == "f32" else 4,
        height=height,
        width=width,
        depth=window.taps if is_unrolled else even_share(window.span, _UNROLLED),
        workgroup=simd,
        float_products=True,
        uniform_channels=True,
    )
