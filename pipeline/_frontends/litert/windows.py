"""Where the windows of a pool or a convolution lie, under SAME or VALID padding."""

from collections.abc import Sequence

from ai_edge_litert.schema_py_generated import Padding

from pipeline._tensor_ops.windows import Window
from pipeline_errors import ModelError
from pipeline_ir.sizes import maximum


def windows_of(
    padding: int,
    sizes: Sequence[int],
    kernel: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int] | None = None,
) -> list[Window]:
    """One for each spatial axis. Of an odd amount of padding, more goes after."""
    dilations = dilations or [1] * len(sizes)
    if padding not in (Padding.SAME, Padding.VALID):
        raise ModelError("its padding is neither SAME nor VALID")
    if min(*kernel, *strides, *dilations) < 1:
        raise ModelError(f"its kernel {kernel}, strides {strides} and dilations {dilations} must be positive")

    def window(size: int, taps: int, stride: int, dilation: int) -> Window:
        span = (taps - 1) * dilation + 1
        count = -(-size // stride) if padding == Padding.SAME else maximum((size - span) // stride + 1, 0)
        total = maximum((count - 1) * stride + span - size, 0) if padding == Padding.SAME else 0
        return Window(size, taps, stride, dilation, total // 2, total - total // 2, count)

    return list(map(window, sizes, kernel, strides, dilations))
