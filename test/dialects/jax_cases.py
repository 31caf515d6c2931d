"""A seeded sweep over JAX's functions. A case is a function of arrays, whose parameters' names give them."""

import inspect
from functools import partial

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import jax.scipy.signal
import numpy as np
from jax import lax, nn, random
from jax.scipy import ndimage, special, stats

CASES = {}


def _normal(*shape):
    return lambda draw: draw.standard_normal(shape).astype(np.float32)


def _uniform(low, high, *shape):
    return lambda draw: draw.uniform(low, high, shape).astype(np.float32)


def _integers(low, high, dtype, *shape):
    return lambda draw: draw.integers(low, high, shape).astype(dtype)


def _odd(draw):
    """With ties, signed zeros, infinities and NaN."""
    values = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, 1, -2.5, 2.5, 300, -3e9, 5e9]
    return np.float32([draw.permutation(values) for _ in range(3)])


def _definite(draw):
    root = draw.standard_normal((2, 5, 5))
    return np.float32(root @ root.swapaxes(1, 2) + 3 * np.eye(5))


INPUTS = {
    **dict.fromkeys(("x", "y"), _normal(5, 8)),
    **dict.fromkeys(("v", "w"), _normal(8)),
    **dict.fromkeys(("p", "q"), _uniform(0.3, 4, 5, 8)),
    **dict.fromkeys(("i", "j"), _integers(-40, 40, np.int32, 5, 8)),
    "unit": _uniform(0.05, 0.95, 5, 8),
    "odd": _odd,
    "cube": _normal(3, 4, 6),
    "long": _normal(2, 300),
    "heads": _normal(2, 5, 4, 8),
    "image": _normal(2, 9, 8, 4),
    "filters": _normal(3, 3, 4, 6),
    "definite": _definite,
    "sides": _normal(2, 5, 3),
    "byte": _integers(0, 256, np.uint8, 5, 8),
    "word": _integers(0, 1 << 32, np.uint32, 5, 8),
    "rows": _integers(-6, 7, np.int32, 8),
    "columns": _integers(0, 8, np.int32, 5, 3),
    "many": _integers(-1, 9, np.int32, 2, 300),
    "at": _integers(1, 4, np.int32),
    "seed": _integers(0, 1 << 32, np.uint32, 2),
}


def inputs_of(function):
    draw = np.random.default_rng(0)
    parameters = inspect.signature(function).parameters.values()
    return [INPUTS[given.name](draw) for given in parameters if given.kind != given.KEYWORD_ONLY]


def each_of(module, names, parameters, *extra):
    """A case for each function, on the inputs of those names."""
    signature = inspect.Signature([inspect.Parameter(name, 0) for name in parameters.split()])
    for name in names.split():
        case = partial(lambda function, *arrays: function(*arrays, *extra), getattr(module, name))
        case.__signature__ = signature
        CASES[f"{module.__name__.removeprefix('jax.')}.{name}({parameters})"] = case


each_of(
    jnp,
    """abs arcsinh arctan cbrt ceil cos cosh deg2rad exp exp2 expm1 floor i0 modf frexp positive reciprocal
    rint round sign sin sinc sinh square tan tanh trunc unwrap sum prod mean var std median ptp cov
    corrcoef diff gradient trace tril triu diag diagonal flip fliplr rot90 ravel transpose trapezoid""",
    "x",
)
each_of(jnp, "log log10 log1p log2 sqrt spacing", "p")
each_of(jnp, "arccos arcsin arctanh", "unit")
each_of(
    jnp,
    """isnan isinf isfinite isposinf signbit nan_to_num sort argsort argmax argmin max min nanmax nanargmax
    nansum nanmedian count_nonzero any all""",
    "odd",
)
each_of(
    jnp,
    """add arctan2 copysign divide divmod floor_divide fmax fmod heaviside hypot isclose kron logaddexp
    logaddexp2 maximum nextafter remainder inner vdot append""",
    "x y",
)
each_of(jnp, "power float_power", "p x")
each_of(jnp, "floor_divide remainder gcd lcm bitwise_and bitwise_xor isin less true_divide", "i j")
each_of(jnp, "left_shift right_shift power maximum multiply", "byte word")
each_of(jnp, "bitwise_count invert packbits unpackbits sort argmax cumsum", "byte")
each_of(jnp, "cumsum cumprod argsort sort argmax argmin", "x", 1)
each_of(jnp, "cumsum sort argsort nancumsum", "long", -1)
each_of(jnp, "outer dot convolve correlate polyval polymul", "v w")
each_of(jnp, "roll repeat tile partition argpartition", "x", 2)
each_of(
    nn,
    """celu elu gelu glu hard_sigmoid hard_silu hard_tanh leaky_relu log_sigmoid log_softmax logsumexp mish
    relu relu6 selu sigmoid silu soft_sign softmax softplus sparse_plus squareplus standardize""",
    "x",
)
each_of(special, "erf erfc expit log_ndtr ndtr i0 i0e i1 i1e softmax sici fresnel", "x")
each_of(special, "gammaln digamma gamma entr exp1 expi spence factorial gammasgn", "p")
each_of(special, "erfinv logit ndtri", "unit")
each_of(special, "beta betaln gammainc gammaincc kl_div rel_entr xlogy xlog1py poch", "p q")
each_of(special, "betainc", "p q unit")
each_of(lax, "clz population_count", "word")
each_of(lax, "cummax cummin cumlogsumexp cumprod", "x")
each_of(lax, "top_k", "odd", 5)
each_of(lax, "top_k approx_max_k approx_min_k", "long", 7)
each_of(lax, "div rem shift_right_logical shift_right_arithmetic", "i j")
each_of(lax, "reduce_precision", "odd", 5, 2)
each_of(jnp.linalg, "cholesky inv det slogdet norm eigvalsh pinv", "definite")
each_of(jnp.linalg, "solve", "definite sides")
each_of(jax.scipy.linalg, "solve_triangular", "definite sides")
each_of(jax.scipy.linalg, "lu", "x")
each_of(jax.scipy.signal, "convolve2d correlate2d fftconvolve", "x y")
each_of(stats, "rankdata mode sem", "v")


def parts(z):
    return z.real, z.imag


def of_complex(name):
    return lambda x, y: parts(getattr(jnp, name)(x + 1j * y))


def transformed(name):
    is_real = name.startswith(("r", "ih"))
    return lambda cube: parts(getattr(jnp.fft, name)(cube if is_real else cube + 1j * cube[::-1]))


def drawn(name, *arguments, impl="threefry2x32"):
    def case(seed):
        key = random.wrap_key_data(seed if impl == "threefry2x32" else jnp.tile(seed, 2), impl=impl)
        return getattr(random, name)(key, *arguments)

    return case


def resized(method, shape):
    return lambda image: jax.image.resize(image, shape, method)


def updated(name):
    return lambda x, y, rows: getattr(x.at[rows[:5]], name)(y)


def convolved(x, w, strides=(1, 1), padding="SAME", **options):
    return lax.conv_general_dilated(
        x, w, strides, padding, dimension_numbers=("NHWC", "HWIO", "NHWC"), **options
    )


def pooled(x, initial=-np.inf, combine=lax.max, size=2, stride=2, padding="VALID", **options):
    window, strides = (1, size, size, 1), (1, stride, stride, 1)
    return lax.reduce_window(x, initial, combine, window, strides, padding, **options)


def with_gradient(layer):
    def loss(image, filters):
        return jnp.sin(layer(image, filters / 6)).sum()

    return lambda image, filters: jax.value_and_grad(loss, (0, 1))(image, filters)


def gradient_of(function):
    return lambda x, columns: jax.grad(lambda x: jnp.sin(function(x, columns)).sum())(x)


def _rotating(x, y):
    turn = jnp.exp(1j * y[0])
    last, steps = lax.scan(lambda z, row: (z * turn + row, z), x[0] + 0j, x)
    return parts(lax.cond(x[0, 0] > 0, jnp.conj, jnp.square, last)), parts(steps)


def _bits(algorithm, dtype):
    return lambda seed: lax.rng_bit_generator(jnp.tile(seed, 2), (3, 5), dtype, algorithm)


_COMPLEX = """abs angle conj cos cosh cumsum exp expm1 log log1p mean negative prod reciprocal sign sin
    sinh sort sqrt square sum tan tanh transpose arcsin arctan"""
_FOURIER = "fft ifft rfft irfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn hfft ihfft"
_SHAPED_DRAWS = "uniform normal bits exponential gumbel laplace logistic cauchy rademacher"
_LAYERS = {
    "convolution": convolved,
    "strided": partial(convolved, strides=(2, 2)),
    "valid strided": partial(convolved, strides=(3, 2), padding="VALID"),
    "dilated": partial(convolved, rhs_dilation=(2, 1)),
    "cropping": partial(convolved, padding=((-1, 2), (4, -2)), lhs_dilation=(2, 3), strides=(1, 2)),
    "grouped": lambda x, w: convolved(x, w[:, :, :2], feature_group_count=2),
    "depthwise": lambda x, w: convolved(x, w[:, :, :1, :4], feature_group_count=4, strides=(2, 2)),
    "transposed": lambda x, w: lax.conv_transpose(x, w, (2, 2), "SAME"),
    "one axis": lambda x, w: lax.conv(x[:, :4, :, 0], w[0].T, (2,), "SAME"),
    "three axes": lambda x, w: lax.conv(x[:, None], w[None, None, :, :, :2, 0], (1, 2, 1), "SAME"),
    "max pool": lambda x, w: pooled(nn.relu(convolved(x, w))),
    "overlapping pool": lambda x, w: pooled(convolved(x, w), size=3, padding="SAME"),
    "min pool": lambda x, w: pooled(convolved(x, w), np.inf, lax.min, 3, 1),
    "mean pool": lambda x, w: pooled(convolved(x, w), 0.0, lax.add, 3, 2, "SAME") / 9,
    "batch norm": lambda x, w: nn.standardize(convolved(x, w), (0, 1, 2)),
    "upsampling": lambda x, w: jax.image.resize(convolved(x, w), (2, 12, 16, 6), "nearest"),
    "checkpointed": jax.checkpoint(lambda x, w: jnp.tanh(convolved(x, w))),
}
_DIFFERENTIATED = {
    "take": lambda x, columns: x[:, columns],
    "take_along_axis": lambda x, columns: jnp.take_along_axis(nn.log_softmax(x), columns, 1),
    "sort": lambda x, _: jnp.sort(x) * jnp.arange(8),
    "top_k": lambda x, _: lax.top_k(x, 3)[0],
    "cumsum": lambda x, _: jnp.cumsum(x, 1),
    "slices": lambda x, columns: lax.dynamic_slice(x, columns[0, :2], (2, 3)) + x[::3, 1:6:2],
    "scan": lambda x, _: lax.scan(lambda h, row: (jnp.tanh(h + row), h), x[0], x)[1],
    "spectrum": lambda x, _: abs(jnp.fft.rfft(x)),
}
_WINDOWS = lax.ScatterDimensionNumbers((1, 2), (), (0, 1))

CASES |= {f"complex {name}": of_complex(name) for name in _COMPLEX.split()}
CASES |= {f"fft.{name}": transformed(name) for name in _FOURIER.split()}
CASES |= {f"random.{name}": drawn(name, (5, 7)) for name in _SHAPED_DRAWS.split()}
CASES |= {f"at.{name}": updated(name) for name in ("set", "add", "subtract", "multiply", "min", "max")}
CASES |= {f"gradient of {name}": with_gradient(layer) for name, layer in _LAYERS.items()}
CASES |= {f"gradient of {name}": gradient_of(function) for name, function in _DIFFERENTIATED.items()}
CASES |= {
    f"image.resize {method} {shape[1]}": resized(method, shape)
    for method in ("nearest", "linear", "cubic", "lanczos3")
    for shape in ((2, 14, 16, 4), (2, 4, 5, 4))
}
CASES |= {
    f"pad {mode}": lambda x, *, mode=mode: jnp.pad(x, ((1, 2), (3, 0)), mode)
    for mode in ("constant", "edge", "reflect", "wrap", "mean", "linear_ramp")
}
CASES |= {
    f"astype {name}": lambda odd, *, name=name: odd.astype(name)
    for name in ("bool", "int8", "uint8", "int32", "uint32", "float16", "bfloat16")
}
CASES |= {
    f"rng_bit_generator {algorithm.name} {dtype}": _bits(algorithm, np.dtype(dtype))
    for algorithm in lax.RandomAlgorithm
    for dtype in ("uint8", "uint32")
}
CASES |= {
    "random.bernoulli": drawn("bernoulli", 0.3, (5, 7)),
    "random.randint": drawn("randint", (5, 7), -3, 1000),
    "random.permutation": drawn("permutation", 40),
    "random.choice": drawn("choice", 30, (6,), False),
    "random.truncated_normal": drawn("truncated_normal", -1.0, 2.0, (9,)),
    "random.gamma": drawn("gamma", 2.5, (6,)),
    "random.poisson": drawn("poisson", 3.0, (6,)),
    "random.uniform rbg": drawn("uniform", (5, 7), impl="rbg"),
    "random.categorical": lambda seed, x: random.categorical(random.fold_in(seed, 3), x),
    "random.split": lambda seed: random.split(seed, 3),
    "complex matmul": lambda x, y: parts((x + 1j * y) @ (y - 2j * x).T),
    "complex quotient and power": lambda x, y: parts((x + 1j) / (y - 1j * x) + (x + 1j * y) ** (0.5 - 1j)),
    "complex constant": lambda v: parts(v * np.exp(1j * np.arange(8), dtype=np.complex64)),
    "complex moves": lambda x, rows: parts(jnp.pad(jnp.concatenate([x * 1j, x + 2j])[rows, ::-1], 1)),
    "complex scatter": lambda x, y, rows: parts((x + 1j * y).at[rows[:5]].multiply(y + 1j)),
    "complex comparison": lambda i, j: jnp.where(i % 2 + 1j == j % 2 + 1j * (i > 0), 1, 2),
    "complex loop and branch": _rotating,
    "rotary embedding": lambda x: (x.view(jnp.complex64) * jnp.exp(1j * jnp.arange(4))).view(jnp.float32),
    "stft": lambda long: abs(jax.scipy.signal.stft(long, nperseg=32)[2]),
    "dct": lambda x: jax.scipy.fft.dct(x),
    "at.set a slice": lambda x, y: x.at[1:3, 2:].set(y[:2, :6]).at[::2, 1].add(1),
    "at.set a row": lambda x, v, at: (x.at[at].set(v), x.at[at + 5].set(v), x.at[at].add(v)),
    "at.set points": lambda x, rows, v: x.at[rows, rows[::-1]].set(v),
    "at.set many": lambda x, many: x.at[:, jnp.tile(many.ravel(), 7)].set(jnp.arange(4200.0)),
    "at.add many": lambda x, many, long: x.at[many // 2, many[::-1]].add(long),
    "at.apply": lambda v, rows: v.at[rows].apply(jnp.sin),
    "at.get": lambda x, rows: [x.at[rows].get(mode=mode) for mode in ("fill", "clip")],
    "scatter of windows": lambda x, columns, cube: lax.scatter_add(
        x, columns[:3, :2], cube[:, :2, :3], _WINDOWS, mode="clip"
    ),
    "batched update": lambda cube, columns: jax.vmap(
        lambda a, at: lax.dynamic_update_slice(a, a[:2] * 2, (at, 0))
    )(cube, columns[0]),
    "batched slice": lambda cube, columns: jax.vmap(lambda a, at: lax.dynamic_slice(a, at, (2, 3)))(
        cube, columns[:3, :2]
    ),
    "put_along_axis": lambda x, columns: jnp.put_along_axis(x, columns, 7.0, 1, inplace=False),
    "segment_sum": lambda long, many: jax.ops.segment_sum(long[0], many[0], 8),
    "segment_max": lambda x, rows: jax.ops.segment_max(x.T, rows, 4),
    "bincount": lambda many: jnp.bincount(many[0], length=9),
    "histogram": lambda long: jnp.histogram(long, 7),
    "unique": lambda rows: jnp.unique(rows, return_inverse=True, return_counts=True, size=8),
    "nonzero": lambda x: jnp.nonzero(x > 0, size=30),
    "searchsorted": lambda v, x: jnp.searchsorted(jnp.sort(v), x),
    "interp": lambda x, v, w: jnp.interp(x, jnp.sort(v), w),
    "quantile": lambda long: jnp.quantile(long, jnp.array([0.1, 0.5]), 1),
    "lexsort": lambda i, j: jnp.lexsort((i % 3, j % 2)),
    "sort of several keys": lambda i, x, byte: lax.sort((i % 3, byte // 128, x), 0, num_keys=2),
    "descending argsort": lambda odd: jnp.argsort(odd, descending=True),
    "reverse cumsum": lambda long: lax.cumsum(long, 1, reverse=True),
    "associative_scan": lambda x: lax.associative_scan(jnp.add, x),
    "fori_loop": lambda x, at: lax.fori_loop(1, at + 2, lambda n, h: h * 0.5 + x[n], x[0]),
    "while_loop": lambda p: lax.while_loop(lambda h: h.sum() > 1, lambda h: h / 2, p),
    "switch": lambda x, at: lax.switch(at, [jnp.sin, jnp.cos, jnp.tanh], x),
    "pad inside": lambda x, v: lax.pad(x, v[0], ((1, -1, 2), (-2, 0, 1))),
    "dilated window": lambda image: pooled(image, base_dilation=(1, 2, 1, 1), window_dilation=(1, 1, 3, 1)),
    "patches": lambda image: lax.conv_general_dilated_patches(image, (2, 2), (2, 1), "SAME"),
    "bitcast": lambda x, byte: (x.view(jnp.uint8), byte.view(jnp.int32), x.view(jnp.int32)),
    "einsum": lambda heads: jnp.einsum("bqhd,bkhd->bhqk", heads, heads + 1),
    "int8 product": lambda byte, i: jnp.dot(byte, i.astype(jnp.int8).T, preferred_element_type=jnp.int32),
    "bool product": lambda x: (x > 1) @ (x > 0).T,
    "bf16 product": lambda i, j: jnp.dot(i.astype(jnp.bfloat16), j.T.astype(jnp.bfloat16)),
    "attention": lambda heads: nn.dot_product_attention(
        heads, heads[:, :, :2], heads[:, :, 2:], is_causal=True
    ),
    "one_hot": lambda rows: nn.one_hot(rows, 5),
    "exact gelu": lambda x: nn.gelu(x, approximate=False),
    "map_coordinates": lambda x, p, q: ndimage.map_coordinates(x, [p, q], 1),
    "polygamma": lambda p: special.polygamma(2, p),
    "zeta": lambda p, q: special.zeta(p + 1, q),
    "arccosh": lambda p: jnp.arccosh(p + 1),
    "barrier": lambda x, y: lax.optimization_barrier((x + y, y)),
    "empty": lambda x, rows: (x[:0].sum(0), jnp.sort(x[:, :0]), x.at[rows[:0]].add(1), x[:, :0] @ x[:0]),
}
