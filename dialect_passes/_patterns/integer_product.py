"""matmul(DQ(a), DQ(b))  →  matmul(a, b) × scales, with sums in i32. Likewise a convolution or a sum."""

from functools import partial

from torch_mlir import ir

from dialect_passes._integers.product import Product, read_product
from dialect_passes._integers.sums import build_product
from dialect_passes._rewriting.pattern import Pattern

_PRODUCTS = (
    *("generic", "contract", "dot", "matvec", "vecmat", "matmul", "mmt4d"),
    *("batch_matvec", "batch_vecmat", "batch_matmul", "batch_mmt4d", "batch_reduce_matmul"),
    *("conv_1d", "conv_1d_ncw_fcw", "conv_1d_nwc_wcf"),
    *("conv_2d", "conv_2d_nchw_fchw", "conv_2d_nhwc_fhwc", "conv_2d_nhwc_hwcf"),
    *("conv_2d_ngchw_fgchw", "conv_2d_ngchw_gfchw", "conv_2d_nhwgc_gfhwc"),
    *("conv_3d", "conv_3d_ncdhw_fcdhw", "conv_3d_ndhwc_dhwcf"),
    *("depthwise_conv_1d_ncw_cw", "depthwise_conv_1d_nwc_wc", "depthwise_conv_1d_nwc_wcm"),
    *("depthwise_conv_2d_nchw_chw", "depthwise_conv_2d_nhwc_hwc", "depthwise_conv_2d_nhwc_hwcm"),
    *("depthwise_conv_3d_ncdhw_cdhw", "depthwise_conv_3d_ndhwc_dhwc", "depthwise_conv_3d_ndhwc_dhwcm"),
)
_SUMS = (
    "generic",
    "reduce",
    *(f"pooling_{layout}_sum" for layout in ("ncw", "nwc", "nchw", "nhwc", "ndhwc")),
)


def _match_sum(op: ir.Operation) -> Product | None:
    """Most sums are of floats, which needs no explanation."""
    found = read_product(op, count=1)
    return found if isinstance(found, Product) else None


INTEGER_PRODUCT = Pattern(
    "integer-product",
    tuple(f"linalg.{name}" for name in _PRODUCTS),
    partial(read_product, count=2),
    lambda _, product: [build_product(product)],
    "the product now takes codes, and sums in i32",
)
INTEGER_SUM = Pattern(
    "integer-sum",
    tuple(f"linalg.{name}" for name in _SUMS),
    _match_sum,
    lambda _, product: [build_product(product)],
    "the sum now takes codes",
)
