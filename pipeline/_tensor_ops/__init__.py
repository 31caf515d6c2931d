"""The one library of tensor ops. A front end only decodes its ops into calls of these.

Each takes `Tensor`s and plain arguments, and builds linalg at the current insertion point. Any size may be a
range: an op is then right, or raises a `RangeError`. The builders of `pipeline_ir` lie beneath, and know
nothing of signs, constants or padding. A new op is usually one call of `elementwise` or `generic`:

    def leaky_relu(x: Tensor, slope: float) -> Tensor:
        return elementwise(lambda a: a.where(a.compare("ge", 0), a * slope), x)

The ops:

    arithmetic        add, multiply, compare, where, cast
    scalar_functions  activations, shifts and other functions of one element
    reductions        sum, mean, max, argmax
    norms             softmax, layer norm and the other norms
    products          matmul, convolution
    pools             max and average pools
    unpooling         select-and-scatter
    attention         attention, its mask, the rotary embedding
    kv_cache          appending to a decoder's cache in place
    experts           routing through a mixture of experts
    recurrent         RNN, GRU, LSTM
    quantization      quantize, dequantize
    movement          reshape, transpose, broadcast, tile, slice, flip, split, concat, pad
    gather            take, gather, unstack, `x[indices]`
    scatter           scatter, `x[indices] = values`, `x[slice] = values`
    clamped           windows at indices that may be out of range: dynamic slices and their updates
    dimension_numbers XLA's general gather and scatter
    positions         arange
    scan              cumsum, cumprod
    sort              sort, argsort, top-k
    selection         nonzero, `x[mask]`, `x[mask] = values`, repeat_interleave
    unique            the distinct elements or slices
    suppression       non-maximum suppression
    soft_suppression  TensorFlow's, which may also lower scores
    computed_slices   slices whose ends depend on the data
    computed_pads     pads whose amounts do, and mirrored pads
    computed_reshape  a reshape whose sizes do
    sequences         reversing sequences of different lengths
    bags              embedding bags
    resampling        resize, grid sample
    fourier           the discrete Fourier transform
    complex_numbers   `Complex`, its arithmetic, and transforms along several axes
    linear_algebra    Cholesky, LU, triangular solves
    bit_generators    XLA's random bits
    random            uniform, normal and other random tensors, and dropout
    checks            errors that depend on the data
    control           loops and branches
    opaque            any other op, left for a plugin

What they are made of:

    tensor, scalar    `Tensor`, and `Scalar` for one element in the body of a loop
    loops             `generic`, `elementwise`, `tabulate`
    windows           where a pool's or a convolution's window lies, unfold, overlap-add
    filters           the pixels and weights that a resize sums
    lines             reading and searching along an axis, for scans, sorts and scatters
    ranks             counting and finding the true elements of a mask
    accumulate        scatters that combine their updates
    threefry          the generator of random numbers
    carried, stacks   what goes round a loop, and what it emits
    drafts            regions that may be built again, or dropped
    kept              which ops `--keep` names
    stated_scales     what an op's codes stand for, when `compare` asks

What ranges need, which docs/ranges.md explains:

    conditions        what a model needs of its sizes
    masks             keeping padding out of a loop's results
    relayout          setting the padding, and moving valid elements
"""
