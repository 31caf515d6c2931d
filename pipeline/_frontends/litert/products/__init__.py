"""The ops that multiply by weights, in every scheme.

convolutions, matrices   decode an op into a `Layer`, and pick the arithmetic of its kernel
layer                    an op apart from its scheme
integers, doubles        a layer from codes to codes
hybrid, zero_points      a layer that quantizes its float input as it runs
embeddings               rows of a table
recurrent, gates         LSTMs, RNNs and SVDF
integer_lstm, sigmoids   an LSTM from codes to codes
"""

from pipeline._frontends.litert.node import Lowering
from pipeline._frontends.litert.products import convolutions, embeddings, matrices, recurrent

LOWERINGS: dict[str, Lowering] = {
    **convolutions.LOWERINGS,
    **embeddings.LOWERINGS,
    **matrices.LOWERINGS,
    **recurrent.LOWERINGS,
}
