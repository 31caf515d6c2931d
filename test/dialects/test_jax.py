"""What `jax.export` writes, against JAX on the CPU. Importing JAX is slow, so all its tests are here."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax, nn

import pipeline
from dialects.jax_cases import CASES, convolved, inputs_of, parts, pooled
from support.marks import repeats

WIDTH, HEADS, TOKENS, LONGEST = 16, 2, 50, 64


def exported(function, *arguments, **options):
    return export.export(jax.jit(function), **options)(*arguments)


def assert_as_in_jax(model, function, *arguments):
    """Integers are equal. A float may be off by 1e-5 of its tensor's largest, or of 1."""
    results = model(*jax.tree.leaves(arguments))
    results = results if isinstance(results, tuple) else [results]
    for result, wanted in zip(results, jax.tree.leaves(jax.jit(function)(*arguments)), strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        if result.dtype.kind in "iub":
            np.testing.assert_array_equal(result, wanted)
        else:
            numbers = np.asarray(wanted, float)
            scale = np.abs(numbers).max(initial=1) if np.isfinite(numbers).all() else 1
            np.testing.assert_allclose(result.astype(float), numbers, 1e-4, 1e-5 * scale)


def decoder(depth):
    """In Flax's manner. Its cache has each layer's keys and values, and how many there are."""
    draw = np.random.default_rng(0)

    def weights(*shape):
        return jnp.float32(draw.standard_normal(shape) / np.sqrt(shape[0]))

    table, places = weights(TOKENS, WIDTH) * 4, weights(LONGEST, WIDTH)
    shapes = [(WIDTH, 3, HEADS, 8), (HEADS, 8, WIDTH), (WIDTH, 32), (32, WIDTH)]
    layers = [[weights(*shape) for shape in shapes] for _ in range(depth)]

    def step(tokens, cache):
        at = cache["index"] + jnp.arange(tokens.shape[1])
        x, following = table[tokens] + places[at], {"index": cache["index"] + tokens.shape[1]}
        for n, (project, merge, up, down) in enumerate(layers):
            q, k, v = jnp.einsum("btd,dshe->sbthe", nn.standardize(x), project)
            # Both are common: the first is Flax's, and the second is a scatter.
            k = following[f"k{n}"] = lax.dynamic_update_slice(cache[f"k{n}"], k, (0, cache["index"], 0, 0))
            v = following[f"v{n}"] = cache[f"v{n}"].at[:, at].set(v)
            mixed = nn.dot_product_attention(q, k, v, mask=jnp.arange(LONGEST) <= at[:, None])
            x += jnp.einsum("bthe,hed->btd", mixed, merge)
            x += nn.gelu(nn.standardize(x) @ up) @ down
        logits = x[:, -1] @ table.T
        return {"logits": logits, "next": logits.argmax(-1), "cache": following}

    empty = {
        f"{kind}{n}": np.zeros((2, LONGEST, HEADS, 8), np.float32) for kind in "kv" for n in range(depth)
    }
    return step, empty | {"index": np.int32(0)}


@pytest.mark.parametrize("depth", repeats([1, 3], quick=[]))
def test_a_transformer_decodes_with_its_cache_on_the_device(depth, driver):
    step, cache = decoder(depth)
    tokens = jax.ShapeDtypeStruct(export.symbolic_shape("2, n", constraints=[f"n <= {LONGEST}"]), np.int32)
    state = {f"cache.{name}": f"cache.{name}" for name in cache}
    artifact = pipeline.compile(
        exported(step, tokens, cache), target=driver.target, dims={"n": (1, 6)}, state=state
    )
    given, oracle = np.int32([[3, 41, 7, 7, 20], [0, 9, 49, 1, 2]]), jax.jit(step)
    with pipeline.load(artifact) as model:
        for _ in range(5):
            wanted = oracle(given, cache)
            logits, chosen = model(given)
            np.testing.assert_allclose(logits, wanted["logits"], 1e-4, 1e-4)
            np.testing.assert_array_equal(chosen, wanted["next"])
            given, cache = chosen[:, None], wanted["cache"]
        for name, value in cache.items():
            np.testing.assert_allclose(model.state()[f"cache.{name}"], value, 1e-4, 1e-4)
    [entry], kernels = artifact.manifest.entry_points, artifact.manifest.kernels
    kinds = [kernels[dispatch.kernel].kind for dispatch in entry.dispatches]
    assert sum(kind.startswith("attention") for kind in kinds) >= depth
    # What writes a cache moves fewer bytes than one holds.
    moved = [x.bytes_moved for x, kind in zip(entry.dispatches, kinds, strict=True) if "scatter" in kind]
    assert len(moved) >= depth and max(moved) < cache["k0"].nbytes


@pytest.mark.models
@pytest.mark.parametrize("length", [1, 5])
def test_a_transformer_of_fixed_sizes_gives_its_cache_back(length, driver):
    step, cache = decoder(2)
    tokens = np.arange(2 * length, dtype=np.int32).reshape(2, length)
    with pipeline.load(pipeline.compile(exported(step, tokens, cache), target=driver.target)) as model:
        assert_as_in_jax(model, step, tokens, step(tokens, cache)["cache"])


@pytest.mark.models
def test_the_manual_s_example(driver):
    section = (Path(__file__).parents[2] / "docs/support.md").read_text().partition("\n## JAX\n")[2]
    exec(section.split("```")[1].removeprefix("python"), {})


def sampled(key, unused, weights):
    """A random key brings Shardy's ops with it."""
    noise = jax.random.key_data(key)[0] % 7
    mesh = jax.make_mesh((1,), ("all",), axis_types=(jax.sharding.AxisType.Auto,))
    x = lax.with_sharding_constraint(weights["w"], jax.NamedSharding(mesh, jax.P("all")))
    return {"y": lax.erf(x) + noise}


@pytest.mark.parametrize("form", repeats(["export", "text", "lowered text", "module", "platforms"], quick=[]))
def test_every_form_of_a_sharded_program_is_read(form, tmp_path):
    arguments = np.uint32([5, 6]), np.ones(3, np.uint8), {"w": np.float32([0.5, -1])}
    platforms = ("cuda", "cpu") if form == "platforms" else None
    source, lowered = exported(sampled, *arguments, platforms=platforms), jax.jit(sampled).lower(*arguments)
    leaves = jax.tree.leaves(arguments)
    if "text" in form:
        text = source.mlir_module() if form == "text" else lowered.as_text(debug_info=True)
        (source := tmp_path / "model.mlir").write_text(text)
    elif form == "module":
        source = lowered.compiler_ir()
    if not isinstance(source, export.Exported):
        del leaves[1]
    imported = str(pipeline.lower(source, "imported"))
    assert all(f'pipeline.name = "{name}"' in imported for name in ("key", "weights.w", "y"))
    np.testing.assert_allclose(pipeline.load(source, "reference")(*leaves), sampled(*arguments)["y"], 1e-6)


@pytest.mark.models
def test_bytecode_is_read_unless_it_has_shardy_s_ops(tmp_path):
    x, path = np.float32([0.5, -1]), tmp_path / "model.mlirbc"
    path.write_bytes(exported(lax.erf, x).mlir_module_serialized)
    assert "math.erf" in str(pipeline.lower(path, "imported"))
    path.write_bytes(exported(sampled, np.uint32([5, 6]), x, {"w": x}).mlir_module_serialized)
    with pytest.raises(pipeline.ModelError, match=r"has Shardy's ops.*exported.mlir_module\(\)"):
        pipeline.compile(path)


def _symbolic_network(x, y, stride=2):
    image = jnp.stack([x, y], -1)[:, :, None] * jnp.float32([1, 2, -1])[:, None]
    features = pooled(
        convolved(image, jnp.arange(54.0).reshape(3, 3, 2, 3) / 50, (stride, 1)),
        padding="SAME" if stride == 2 else "VALID",
    )
    return features.reshape(x.shape[0], -1), features.mean((1, 2))


SYMBOLIC = {
    "moves": lambda x, y: (
        jnp.pad(x, 1)[:, ::2],
        jnp.concatenate([x, y], 1)[:, -3:],
        x.T.reshape(-1)[::-1] + jnp.arange(x.size),
        jnp.tril(x @ y.T),
        lax.pad(x, 1.0, ((0, 0, 0), (1, x.shape[0], 1))),
    ),
    "order": lambda x, y: (
        jnp.argsort(x),
        lax.top_k(y, 2),
        x.argmax(1),
        jnp.cumsum(x, 1),
        lax.cummax(y, 0, True),
    ),
    "scatters": lambda x, y: (
        x.at[:, 1].set(y[:, 0]),
        x.at[:, (y[0] * 3).astype(int)].add(y),
        x.at[(y[:, 0] * 3).astype(int)].set(y),
        jnp.take_along_axis(x, (abs(y) % 2).astype(int), 1),
        lax.dynamic_update_slice(jnp.zeros((4, 9)), x, (1, (y[0, 0] * 3).astype(int))),
    ),
    "loops": lambda x, y: lax.scan(lambda h, row: (jnp.tanh(h + row), h), y[:, 0], x.T),
    "complex": lambda x, y: parts(jnp.fft.fft(jnp.exp(x + 1j * y)[:, :2]).sum(0)),
    "unsigned": lambda x, y: ((abs(x) * 90).astype(jnp.uint8) // 3).max(1),
    "random": lambda x, y: x * jax.random.bernoulli(jax.random.key(1), 0.5, y.shape),
    "network": _symbolic_network,
    "gradient": lambda x, y: jax.grad(lambda x: jnp.sin(_symbolic_network(x, y, 1)[1]).sum())(x),
}


@pytest.mark.models
@pytest.mark.parametrize("name", SYMBOLIC)
@pytest.mark.parametrize("sizes", [{"b": (1, 4), "n": (3, 9)}, {"b": 3, "n": 5}], ids=["ranges", "fixed"])
def test_symbolic_sizes(name, sizes, driver):
    shape = export.symbolic_shape("b, n", constraints=["n >= 3", "n <= 9", "b <= 4"])
    source = exported(SYMBOLIC[name], *[jax.ShapeDtypeStruct(shape, np.float32)] * 2)
    with pipeline.load(pipeline.compile(source, target=driver.target, dims=sizes)) as model:
        for given in [(3, 5), (4, 9), (1, 4)][: 1 if sizes["b"] == 3 else None]:
            assert_as_in_jax(
                model, SYMBOLIC[name], *np.random.default_rng(0).standard_normal((2, *given), "f")
            )


def test_a_size_that_jax_rules_out_is_refused():
    source = exported(
        lambda x: x.reshape(-1, 2).sum(1), jax.ShapeDtypeStruct(export.symbolic_shape("2*b"), "f")
    )
    with pytest.raises(pipeline.CompileError, match="Division had remainder 1"):
        pipeline.lower(source, "imported", shapes={"x": [5]})


@pytest.mark.models
@pytest.mark.parametrize(
    "name", ["numpy.linalg.cholesky(definite)", "scipy.linalg.solve_triangular(definite sides)"]
)
def test_linear_algebra_as_for_a_tpu(name, driver):
    """There it is in StableHLO's own ops, and not in calls of LAPACK."""
    function, inputs = lambda *arrays: CASES[name](*arrays), inputs_of(CASES[name])
    with pipeline.load(
        pipeline.compile(exported(function, *inputs, platforms=["tpu"]), target=driver.target)
    ) as model:
        assert_as_in_jax(model, function, *inputs)


# With what each is refused for.
REFUSED = {"numpy.linalg.eigvalsh(definite)": "syevd", "numpy.linalg.pinv(definite)": "gesdd"}


@pytest.mark.models
@pytest.mark.parametrize("name", CASES)
def test_the_sweep(name, driver):
    function, inputs = lambda *arrays: CASES[name](*arrays), inputs_of(CASES[name])
    if name in REFUSED:
        with pytest.raises(pipeline.CompileError, match=REFUSED[name]):
            pipeline.compile(exported(function, *inputs), target=driver.target)
        return
    with pipeline.load(pipeline.compile(exported(function, *inputs), target=driver.target)) as model:
        assert_as_in_jax(model, function, *inputs)
