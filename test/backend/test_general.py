import numpy as np
import pytest

import pipeline
from backend.harness import compiled, dispatches, kinds, module_of, parsed, run, size_of, target_of
from backend.linears import Linear
from backend.random_graphs import arithmetic, random_graph
from pipeline.runtime import Device
from pipeline_errors import CompileError, InputError
from pipeline_ir import build, tensors
from pipeline_ir.constants import make_constant
from support.cases import relative_error
from support.drivers import LAVAPIPE_22
from support.marks import repeats
from support.tools import validate_shaders

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("seed", repeats([*range(24), 187, 231], quick=[*range(12), 187, 231]))
def test_a_random_graph_matches_numpy(seed, device):
    module, inputs, expected = random_graph(seed)
    artifact = compiled(module, target_of(device) if seed % 2 else "portable")
    validate_shaders(artifact.shaders)
    results = run(artifact, *inputs, device=device)
    for result, array in zip(results if len(expected) > 1 else [results], expected, strict=True):
        np.testing.assert_array_equal(result, array, strict=True)


def add(x, y):
    return build.elementwise([x, y], x.type.element_type, lambda a, b: arithmetic("add", a, b))


def total(x, axis):
    loops, shape = range(x.type.rank), x.type.shape
    kept = [n for n in loops if n != axis]
    zeros = build.fill([shape[n] for n in kept], build.scalar(0, x.type.element_type))
    iterators = ["reduction" if n == axis else "parallel" for n in loops]
    return build.generic([x], [zeros], [loops, kept], lambda a, b: arithmetic("add", a, b), iterators)[0]


def test_reshapes_slices_and_broadcasts_are_only_indexing(device):
    x = RANDOM.normal(size=(6, 8)).astype("f4")

    def body(x):
        part = tensors.transpose(tensors.reshape(tensors.extract_slice(x, [1, 0], [3, 8]), [4, 6]), [1, 0])
        return add(*[tensors.broadcast(part, [6, 2, 4], [1])] * 2)

    artifact = compiled(module_of(body, x))
    assert kinds(artifact) == {"elementwise": 1}
    np.testing.assert_array_equal(run(artifact, x, device=device)[:, 1], 2 * x[1:4].reshape(4, 6).T)


def test_spare_lanes_do_not_poison_a_sum(each_device):
    a, b = RANDOM.uniform(1, 2, (2, 2, 5)).astype("f4")
    long_a, long_b = RANDOM.uniform(1, 2, (2, 2, 1001)).astype("f4")

    def body(*values):
        pairs = (values[:2], values[2:])
        return [
            total(build.elementwise(x, "f32", lambda p, q: build.apply("arith.divf", p, q)), 1) for x in pairs
        ]

    inputs = a, b, long_a, long_b
    short, long = run(compiled(module_of(body, *inputs), target_of(each_device)), *inputs, device=each_device)
    np.testing.assert_allclose([short, long], [(a / b).sum(1), (long_a / long_b).sum(1)], rtol=1e-5)


def test_a_long_reduction_outlasts_the_loop_limit(use_driver):
    use_driver(LAVAPIPE_22)
    device, x = Device(), RANDOM.integers(-9, 10, 3_000_017).astype("i4")
    assert run(compiled(module_of(lambda x: total(x, 0), x), target_of(device)), x, device=device) == x.sum()


def test_more_workgroups_than_an_axis_holds(device):
    x = RANDOM.integers(-9, 10, 65_536 * 256 + 3, np.int8)
    artifact = compiled(module_of(lambda x: add(x, x), x))
    assert dispatches(artifact)[0].grid[1] > 1
    np.testing.assert_array_equal(run(artifact, x, device=device), x + x)


def gather(table, rows):
    output = build.empty([*rows.type.shape, table.type.shape[1]], table.type.element_type)
    element = lambda row, _: build.extract(table, [build.convert(row, "index"), build.loop_index(1)])  # noqa: E731
    return build.generic([rows], [output], [[0], [0, 1]], element)[0]


@pytest.mark.parametrize("bad", [-1, 50, 1 << 32, -(1 << 40)])
def test_an_index_out_of_range_is_an_error_after_the_run(bad, device):
    table, rows = RANDOM.normal(size=(50, 3)).astype("f4"), np.array([3, bad])
    with pytest.raises(InputError, match=r"out of range for a tensor of shape \[50, 3\]"):
        run(compiled(module_of(gather, table, rows)), table, rows, device=device)


@pytest.mark.models
def test_a_table_past_the_binding_range_is_split(device):
    table, rows = (
        RANDOM.integers(-128, 128, (140_000, 1000), np.int8),
        np.array([0, 139_999, 70_000, 69_999, 5]),
    )
    artifact = compiled(module_of(lambda rows: gather(make_constant(table), rows), rows), target_of(device))
    assert size_of(artifact, "weights") > 1 << 27
    np.testing.assert_array_equal(run(artifact, rows, device=device), table[rows])


@pytest.mark.parametrize("low", [-8, 0])
def test_a_table_of_four_bit_codes_is_packed(low, device):
    table, rows = RANDOM.integers(low, low + 16, (300, 33), np.int8), np.array([299, 0, 7])
    artifact = compiled(module_of(lambda rows: gather(make_constant(table), rows), rows))
    assert size_of(artifact, "weights") <= table.size // 2 + 16
    np.testing.assert_array_equal(run(artifact, rows, device=device), table[rows])


def test_an_input_past_the_binding_range_is_bound_in_parts():
    x = np.broadcast_to(np.float32(0), (1 << 13, 1 << 13))
    artifact = compiled(module_of(lambda x: add(x, x), x))
    spans = [binding.span.size for step in dispatches(artifact) for binding in step.bindings]
    assert max(spans) <= 1 << 27 and sum(spans) >= 2 * x.nbytes


def test_many_inputs_share_the_four_bindings_that_vulkan_promises(each_device):
    inputs = list(RANDOM.integers(-9, 10, (9, 7)).astype("i4"))

    def body(first, *others):
        for other in others:
            first = add(first, other)
        return first

    artifact = compiled(module_of(body, *inputs))
    assert [len(dispatch.bindings) for dispatch in dispatches(artifact)] == [4]
    np.testing.assert_array_equal(run(artifact, *inputs, device=each_device), sum(inputs))


@pytest.mark.models
def test_a_deep_chain_overflows_no_stack_and_reuses_its_memory(device):
    x = RANDOM.integers(-9, 10, (64, 64)).astype("i4")

    def body(x):
        y = x
        for _ in range(1500):
            y = add(tensors.transpose(y, [1, 0]), x)
        return y

    artifact = compiled(module_of(body, x))
    assert len(artifact.shaders) <= 4 and size_of(artifact, "arena") <= 3 * x.nbytes
    np.testing.assert_array_equal(run(artifact, x, device=device), 751 * x + 750 * x.T)


@pytest.mark.models
def test_producers_write_straight_into_a_concat(each_device):
    x = RANDOM.integers(-9, 10, (3, 5, 7), np.int8)

    def body(x):
        return tensors.concat([total(x, 1), tensors.concat([total(x, 2), total(add(x, x), 2)], 1)], 1)

    expected = np.concatenate([x.sum(1), x.sum(2), 2 * x.sum(2)], 1).astype("i1")
    for disabled, count in (((), 3), (("assign-layouts",), 4)):
        artifact = compiled(module_of(body, x), disabled=frozenset(disabled))
        assert len(dispatches(artifact)) == count
        np.testing.assert_array_equal(run(artifact, x, device=each_device), expected)


TENSOR_OPS = """
func.func @main(%x: tensor<5x6xf32>, %at: tensor<2x1xi32>)
    -> (tensor<3x2x2x3xf32>, tensor<5x6xf32>, tensor<2x6xf32>, tensor<2x3xf32>, tensor<2xf32>,
        tensor<5x6xf32>) {
  %zero = arith.constant 0.0 : f32
  %c0 = arith.constant 0 : index
  %tiles = tensor.empty() : tensor<3x2x2x3xf32>
  %packed = linalg.pack %x padding_value(%zero : f32) inner_dims_pos = [0, 1] inner_tiles = [2, 3]
    into %tiles : tensor<5x6xf32> -> tensor<3x2x2x3xf32>
  %plain = tensor.empty() : tensor<5x6xf32>
  %unpacked = linalg.unpack %packed inner_dims_pos = [0, 1] inner_tiles = [2, 3]
    into %plain : tensor<3x2x2x3xf32> -> tensor<5x6xf32>
  %rows = tensor.gather %x[%at] gather_dims([0]) : (tensor<5x6xf32>, tensor<2x1xi32>) -> tensor<2x6xf32>
  %first = tensor.extract %at[%c0, %c0] : tensor<2x1xi32>
  %row = arith.index_cast %first : i32 to index
  %window = tensor.extract_slice %x[%row, 1] [2, 3] [1, 2] : tensor<5x6xf32> to tensor<2x3xf32>
  %corner = tensor.extract %x[%row, %c0] : tensor<5x6xf32>
  %pair = tensor.from_elements %corner, %zero : tensor<2xf32>
  %softmax = linalg.softmax dimension(0) ins(%x : tensor<5x6xf32>) outs(%plain : tensor<5x6xf32>)
    -> tensor<5x6xf32>
  %changed = tensor.insert %zero into %softmax[%row, %row] : tensor<5x6xf32>
  return %packed, %unpacked, %rows, %window, %pair, %changed
    : tensor<3x2x2x3xf32>, tensor<5x6xf32>, tensor<2x6xf32>, tensor<2x3xf32>, tensor<2xf32>, tensor<5x6xf32>
}"""


def test_the_less_common_tensor_ops(device):
    x, at = RANDOM.normal(size=(5, 6)).astype("f4"), np.array([[2], [4]], "i4")
    softmax = np.exp(x) / np.exp(x).sum(0)
    softmax[2, 2] = 0
    packed = np.pad(x, [(0, 1), (0, 0)]).reshape(3, 2, 2, 3).transpose(0, 2, 1, 3)
    expected = packed, x, x[[2, 4]], x[2:4, 1::2], [x[2, 0], 0], softmax
    for result, array in zip(run(compiled(parsed(TENSOR_OPS)), x, at, device=device), expected, strict=True):
        np.testing.assert_allclose(result, array, rtol=1e-5)


def test_every_op_that_cannot_compile_is_named_with_its_line():
    text = """func.func @main(%x: tensor<2xi32>, %y: tensor<2xf80>) -> (tensor<2xi32>, tensor<2xf80>) {
      %bits = math.ctpop %x : tensor<2xi32>
      %sum = arith.addf %y, %y : tensor<2xf80>
      return %bits, %sum : tensor<2xi32>, tensor<2xf80>
    }"""
    with pytest.raises(CompileError, match=r"(?s):2:\d+: math.ctpop cannot be compiled.*:3:\d+: .*f80"):
        compiled(parsed(text))


STATE = """
func.func @main(%x: tensor<1x2xf32>, %a: tensor<3x2xf32> {pipeline.state = "a"},
    %b: tensor<3x2xf32> {pipeline.state = "b"})
    -> (tensor<3x2xf32>, tensor<3x2xf32> {pipeline.state = "a"}, tensor<3x2xf32> {pipeline.state = "b"}) {
  %new = tensor.insert_slice %x into %a[1, 0] [1, 2] [1, 1] : tensor<1x2xf32> into tensor<3x2xf32>
  %seen = arith.subf %a, %b : tensor<3x2xf32>
  return %seen, %new, %a : tensor<3x2xf32>, tensor<3x2xf32>, tensor<3x2xf32>
}"""


def test_readers_of_old_state_run_before_it_is_overwritten(device):
    with pipeline.load(compiled(parsed(STATE)), device) as model:
        seen = [model(np.full((1, 2), value, "f4"))[1, 0] for value in (1, 10, 100, 1000)]
    assert seen == [0, 1, 10 - 1, 100 - 10]


def test_a_loop_that_the_driver_cuts_short_is_an_error(use_driver):
    use_driver(LAVAPIPE_22)
    x = np.ones(2, "f4")

    def counting_to(steps):
        def count(value):
            return build.for_loop(
                build.index(0),
                build.index(steps),
                [value],
                lambda _, total: [arithmetic("add", total, value)],
            )[0]

        return compiled(module_of(lambda x: build.elementwise([x], "f32", count), x))

    assert run(counting_to(60_000), x).tolist() == [60_001] * 2
    with pytest.raises(InputError, match="ended a loop early"):
        run(counting_to(70_000), x)


def test_a_sum_of_halves_accumulates_in_f32(device):
    x = np.ones((2, 4096), "f2")
    assert run(compiled(module_of(lambda x: total(x, 1), x)), x, device=device).tolist() == [4096] * 2


def test_a_result_may_also_serve_as_a_destination(device):
    x = RANDOM.integers(-9, 10, (4, 3, 5)).astype("i4")

    def body(x, y):
        sums = total(x, 1)
        return build.generic([y], [sums], [[0, 1], [0, 1]], lambda a, _: arithmetic("add", a, a))[0], sums

    doubled, sums = run(compiled(module_of(body, x, x[:, 0])), x, x[:, 0], device=device)
    np.testing.assert_array_equal([doubled, sums], [2 * x[:, 0], x.sum(1)])


def test_affine_maps_take_negative_operands_and_symbols(device):
    text = """func.func @main(%x: tensor<9xindex>) -> tensor<9xindex> {
      %y = linalg.map ins(%x : tensor<9xindex>) outs(%x : tensor<9xindex>) (%i: index, %_: index) {
        %j = affine.apply affine_map<(i)[s] -> (i floordiv 3 + s mod 5)>(%i)[%i]
        linalg.yield %j : index
      }
      return %y : tensor<9xindex>
    }"""
    x = np.arange(-4, 5)
    np.testing.assert_array_equal(run(compiled(parsed(text)), x, device=device), x // 3 + x % 5)


def test_an_embedding_that_is_tied_to_a_linear_is_stored_once(device):
    head, rows = Linear("w8", 3, 64, 200), np.array([199, 0, 6])
    table = head.codes.reshape(200, 64)
    artifact = compiled(
        module_of(lambda x, rows: [gather(make_constant(table), rows), head.apply(x)], head.x, rows)
    )
    assert size_of(artifact, "weights") < 1.5 * table.nbytes
    embedded, logits = run(artifact, head.x, rows, device=device)
    np.testing.assert_array_equal(embedded, table[rows])
    assert relative_error(logits, head.expected()) < 1e-5
