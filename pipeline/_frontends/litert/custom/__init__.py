"""The custom ops of common models. MediaPipe's transposed convolution is among the `products`."""

from pipeline._frontends.litert.custom import detection, unpooling
from pipeline._frontends.litert.node import Lowering

LOWERINGS: dict[str, Lowering] = {**detection.LOWERINGS, **unpooling.LOWERINGS}
