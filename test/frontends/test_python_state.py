"""What a module keeps in Python between calls becomes state, is harmless, or is refused."""

import collections
import copy
import itertools
import queue
import random
import sys
import sysconfig
import threading
import types

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from transformers.activations import ACT2FN
from transformers.integrations import executorch

import pipeline
from frontends.harness import assert_close, floats, imported
from pipeline._runtime.measure import profile
from support.marks import repeats


class Model(nn.Module):
    """`step(self, x)`, with these attributes."""

    def __init__(self, step, **attributes):
        super().__init__()
        self.step = step
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.step(self, x)


class Slotted:
    __slots__ = ("h",)

    def __init__(self):
        self.h = torch.ones(2, 4)


def zeros():
    return torch.zeros(2, 4)


def recurrent(self, x):
    self.h = self.cell(x, self.h)
    return self.h


def accumulated(self, x):
    self.h = self.h + x
    return self.h * 2


def in_place(self, x):
    self.h += x
    self.h[0] *= 2
    return self.h + 1


def delayed(self, x):
    previous, self.h = self.h, x
    return previous


def swapped(self, x):
    self.h, self.c = self.c + x, self.h
    return self.h - 2 * self.c


def paired(self, x):
    self.pair = self.cell(x, self.pair)
    return self.pair[0]


def in_containers(self, x):
    self.memory["h"][1] = self.memory["h"][1] + x
    self.box.h = self.box.h * 2 + self.memory["h"][1]
    self.slots.h = self.slots.h - self.box.h
    return self.slots.h


def in_a_window(self, x):
    self.window.append(x)
    return torch.stack(list(self.window)).cumsum(0)


def through_data(self, x):
    before = self.h.data
    self.h.data = 0.5 * self.h + x
    self.c.data.add_(x)
    return before + 3 * self.h + self.c


def nested(self, x):
    self.h = self.h - self.inner(x)
    return self.h


def by_reference(self, x):
    self.cache.h.add_(x)
    return self.h * 2


def started(self, x):
    previous, self.h = x if self.h is None else self.h, x
    return x - previous


def calibrated(self, x):
    if not hasattr(self, "scale"):
        self.scale = x.abs().max()
    return x / self.scale


def counted_lazily(self, x):
    if self.count is None:
        self.count = torch.zeros(())
    self.count += 1
    return x * self.count


def begun_with_zeros(self, x):
    if self.h is None:
        self.h = torch.zeros_like(x)
    return recurrent(self, x)


def filled_once(self, x):
    if not self.is_filled:
        self.is_filled = True
        self.h[0] = x[1]
    return self.h + x


def in_a_user_dict(self, x):
    self.memory["h"] = self.memory["h"] + x
    return self.memory["h"]


def referring():
    model = Model(by_reference, h=nn.Buffer(zeros()))
    model.cache = types.SimpleNamespace(h=model.h)
    return model


def after_an_empty_buffer():
    model = Model(accumulated)
    model.register_buffer("unused", None)
    model.register_buffer("h", zeros())
    model.register_buffer("other", zeros())
    return model


def ticking(self, x):
    before = x + self.box.count
    self.box.count.add_(3)
    return before * self.box.count


def projected_once(self, x):
    if self.keys is None:
        self.keys = self.linear(x)
    return x @ self.keys.T


def sharing_its_start():
    start = zeros()
    return Model(lambda self, x: accumulated(self, x) + self.start, h=start, start=start)


STATEFUL = {
    "a start that is shared": sharing_its_start,
    "a recurrent cell": lambda: Model(recurrent, cell=nn.GRUCell(4, 4), h=zeros()),
    "in place": lambda: Model(in_place, h=zeros()),
    "a counter in place": lambda: Model(ticking, box=types.SimpleNamespace(count=torch.tensor(0))),
    "a delay": lambda: Model(delayed, h=nn.Buffer(zeros())),
    "a swap": lambda: Model(swapped, h=nn.Buffer(zeros()), c=nn.Buffer(torch.ones(2, 4))),
    "a tuple": lambda: Model(paired, cell=nn.LSTMCell(4, 4), pair=(zeros(), zeros())),
    "containers": lambda: Model(
        in_containers, memory={"h": [3, zeros()]}, box=types.SimpleNamespace(h=zeros()), slots=Slotted()
    ),
    "a UserDict": lambda: Model(in_a_user_dict, memory=collections.UserDict(h=zeros())),
    "a full window": lambda: Model(in_a_window, window=collections.deque([zeros(), zeros()], 2)),
    "data": lambda: Model(through_data, h=nn.Buffer(zeros()), c=nn.Parameter(zeros())),
    "buffers of one name": lambda: Model(
        nested, h=nn.Buffer(zeros()), inner=Model(accumulated, h=nn.Buffer(zeros()))
    ),
    "a reference to a buffer": referring,
    "after an empty buffer": after_an_empty_buffer,
    "None at first": lambda: Model(begun_with_zeros, cell=nn.GRUCell(4, 4), h=None),
    "the input at first": lambda: Model(started, h=None),
    "set once": lambda: Model(calibrated),
    "made once, then changed in place": lambda: Model(counted_lazily, count=None),
    "a buffer that is filled once": lambda: Model(filled_once, is_filled=False, h=nn.Buffer(zeros())),
}


def check_calls(model, sizes=(2, 2, 2), **options):
    eager = copy.deepcopy(model)
    loaded = pipeline.load(imported(model, floats(2, 4), **options), "reference")
    with torch.no_grad():
        for seed, rows in enumerate(sizes):
            x = floats(rows, 4, seed=seed)
            expected = eager(x.clone())
            assert_close(loaded(x), expected)
            # Compiling has left the module as it was.
            assert_close(model(x.clone()), expected, 0)
    return loaded


@pytest.mark.parametrize(
    "name",
    repeats(
        STATEFUL,
        quick=(
            "a recurrent cell",
            "containers",
            "data",
            "buffers of one name",
            "None at first",
            "a counter in place",
        ),
    ),
)
def test_a_tensor_that_is_replaced_is_state(name):
    assert check_calls(STATEFUL[name]()).state()


def test_a_product_that_only_the_first_call_needs_runs_only_then(driver):
    model = Model(projected_once, linear=nn.Linear(4, 4), keys=None)
    with pipeline.load(pipeline.compile(model, floats(2, 4))) as loaded, torch.no_grad():
        for start in (0, 2):
            eager = copy.deepcopy(model)
            for x in (floats(2, 4, seed=start + call) for call in range(2)):
                assert_close(loaded(x), eager(x))
            # Only the product of 2 x 4 by 4 x 2 is left.
            assert sum(timed.dispatch.flops for timed in profile(loaded, seconds=0, at_least=1)) == 32
            loaded.reset()


def test_state_has_the_name_of_its_attribute():
    model = nn.Sequential(STATEFUL["containers"](), STATEFUL["in place"]())
    assert set(check_calls(model).state()) == {"0.memory.h.1", "0.box.h", "0.slots.h", "1.h"}


INSTALLED = """
import torch

total = torch.zeros(2, 4)

class Summing(torch.nn.Module):
    def forward(self, x):
        global total
        total = total + x
        return total
"""


def test_a_global_of_an_installed_model_is_state(monkeypatch):
    installed = types.ModuleType("summing")
    installed.__file__ = f"{sysconfig.get_path('purelib')}/summing.py"
    monkeypatch.setitem(sys.modules, "summing", installed)
    exec(INSTALLED, vars(installed))
    # Its layer is defined in another file of the package.
    installed.Summing.__module__ = "summing.layers"
    loaded, x = pipeline.load(imported(installed.Summing(), floats(2, 4)), "reference"), floats(2, 4)
    assert_close([loaded(x), loaded(x)], [x, 2 * x])


def cached(self, x):
    if self.table is None or len(self.table) < x.shape[0]:
        self.table = torch.zeros(x.shape[0], 4)
        self.table[:, ::2] = torch.arange(x.shape[0])[:, None]
    return x + self.table[: x.shape[0]]


def cached_by_length(self, x):
    if x.shape[0] > self.length:
        self.length, self.table = x.shape[0], torch.arange(x.shape[0])[:, None]
    return x * self.table[: x.shape[0]]


def converted(self, x):
    self.table = self.table.to(x.dtype)
    return x * self.table


def observed(self, x):
    self.calls += 1
    self.last = x.relu()
    self.log.append(x.sum())
    return self.last * 2


def hooked():
    model, features = nn.Sequential(nn.Linear(4, 3), nn.ReLU()), []
    model[0].register_forward_hook(lambda _, __, output: features.append(output))
    return model


HARMLESS = {
    "a hook that keeps features": hooked,
    "a cached table": lambda: Model(cached, table=None),
    "a dict that builds its items": lambda: Model(lambda _, x: ACT2FN["relu"](x)),
    "a conversion": lambda: Model(converted, table=torch.arange(4)),
    "a counter and a log": lambda: Model(observed, calls=0, last=None, log=[]),
    "a layer that sets its weight": lambda: nn.utils.spectral_norm(nn.Linear(4, 3)).eval(),
    "a recurrent layer": lambda: nn.LSTM(4, 3),
}


@pytest.mark.parametrize(
    "name", repeats(HARMLESS, quick=("a hook that keeps features", "a cached table", "a counter and a log"))
)
def test_a_change_that_no_call_can_notice_is_allowed(name):
    assert not check_calls(HARMLESS[name]()).state()


def test_a_table_may_be_cached_for_the_longest_input():
    check_calls(Model(cached_by_length, length=0, table=None), (3, 6, 1), shapes={"x": [(1, 6), 4]})


def counted(self, x):
    self.pos += 1
    return x * self.pos


def warmed_up(self, x):
    self.pos += 1
    return x if self.pos < 100 else -x


def grown(self, x):
    self.past.append(x)
    return torch.stack(self.past).sum(0)


def joined(self, x):
    self.past = torch.cat([self.past, x])
    return self.past.sum(0)


def toggled(self, x):
    is_first, self.is_first = self.is_first, False
    return x if is_first else -x


def in_numpy(self, x):
    self.counts[0] += 1
    return x * torch.from_numpy(self.counts)


def in_a_dict(self, x):
    self.memory["step"] += 1
    return x * self.memory["step"]


def read_into_python(self, x):
    self.pos += 1
    return x * self.pos.tolist()


def queued():
    def step(self, x):
        self.waiting.put(x)
        return x - self.waiting.get()

    model = Model(step, waiting=queue.Queue())
    model.waiting.put(zeros())
    return model


def counted_per_thread():
    model = Model(lambda self, x: counted(self.local, x), local=threading.local())
    model.local.pos = 0
    return model


def closed_over():
    steps = 0

    def step(_, x):
        nonlocal steps
        steps += 1
        return x * steps

    return Model(step)


STEPS = [0]


def in_a_global(_, x):
    STEPS[0] += 1
    return x * STEPS[0]


class Counting(nn.Module):
    steps = 0

    def forward(self, x):
        Counting.steps += 1
        return x * self.steps


class Summing(nn.Module):
    def forward(self, x):
        Summing.total = Summing.total + x if hasattr(Summing, "total") else x
        return Summing.total


REFUSED = {
    "Summing.total": Summing,
    "pos": lambda: Model(counted, pos=0),
    "0.pos": lambda: nn.Sequential(Model(warmed_up, pos=0)),
    "past": lambda: Model(grown, past=[]),
    "0.past": lambda: nn.Sequential(Model(joined, past=nn.Buffer(zeros()))),
    "is_first": lambda: Model(toggled, is_first=True),
    "counts": lambda: Model(in_numpy, counts=np.zeros(4, np.float32)),
    "memory": lambda: Model(in_a_dict, memory={"step": 0}),
    "1.pos": lambda: nn.Sequential(nn.ReLU(), Model(read_into_python, pos=torch.tensor(0))),
    "waiting": queued,
    "local.pos": counted_per_thread,
    "steps": closed_over,
    "STEPS": lambda: Model(in_a_global),
    "Counting.steps": Counting,
    "ticks": lambda: Model(lambda self, x: x * next(self.ticks), ticks=itertools.count()),
    "a random generator": lambda: Model(lambda _, x: x * random.random()),
}


@pytest.mark.parametrize("name", REFUSED)
def test_any_other_change_is_refused_by_name(name):
    with pytest.raises(pipeline.CompileError, match=f"keeps {name} in Python.*register_buffer.*logging"):
        imported(REFUSED[name](), floats(2, 4))


def test_a_refused_module_is_left_as_it_was():
    past, counts = [], np.zeros(4, np.float32)
    model = nn.Sequential(Model(grown, past=past), Model(in_numpy, counts=counts), Model(calibrated))
    with pytest.raises(pipeline.CompileError):
        imported(model, floats(2, 4))
    assert model[0].past is past and not past and not counts.any() and not hasattr(model[2], "scale")


def test_data_of_another_shape_is_refused():
    def step(self, x):
        self.h.data = x[0]
        return x + self.h

    with pytest.raises(pipeline.CompileError, match=r"\.data of \[4\].*buffer"):
        imported(Model(step, h=nn.Buffer(zeros())), floats(2, 4))


def test_an_item_that_is_set_in_an_input_is_refused_unless_its_container_is_returned():
    def summed(_, batch):
        batch["h"][0] = batch["h"][0] + batch["x"]
        return batch

    def lowered(step):
        return pipeline.lower(Model(step), "imported", ({"x": floats(2, 4), "h": [zeros()]},))

    with pytest.raises(pipeline.CompileError, match=r"sets x\['h'\]\[0\].*copy_"):
        lowered(lambda self, batch: summed(self, batch)["h"][0])
    x = floats(2, 4)
    assert_close(pipeline.load(lowered(summed), "reference")(x, x), [x, 2 * x])


def writer_and_reader(start):
    def write(self, x):
        self.box.h = x * 2
        return x

    box = types.SimpleNamespace(h=start)
    return {"write": Model(write, box=box), "read": Model(lambda self, x: x + self.box.h, box=box)}


def test_one_entry_point_reads_what_another_keeps():
    x, examples = floats(2, 4), dict.fromkeys(("write", "read"), floats(2, 4))
    loaded = pipeline.load(pipeline.lower(writer_and_reader(zeros()), "imported", examples), "reference")
    loaded["write"](x)
    assert_close(loaded["read"](x), 3 * x)
    with pytest.raises(pipeline.CompileError, match=r"keeps box\.h in Python"):
        pipeline.lower(writer_and_reader(0), "imported", examples)


def test_what_the_first_call_leaves_is_refused_along_a_range_or_for_two_entry_points():
    for shapes in ({"x": [(2, 5), 4]}, [{"x": [2, 4]}, {"x": [3, 4]}]):
        with pytest.raises(pipeline.CompileError, match="keeps h in Python"):
            imported(Model(started, h=None), floats(2, 4), shapes=shapes)


@pytest.mark.models
def test_t5_decodes_with_a_static_cache():
    sizes = {"vocab_size": 9, "d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    t5 = transformers.T5ForConditionalGeneration(transformers.T5Config(**sizes)).eval()

    def decoder():
        return executorch.Seq2SeqLMDecoderExportableModuleWithStaticCache(t5, 4, 1)

    def step(position, text):
        return torch.tensor([[position + text]]), floats(1, 3, 8, seed=text), torch.tensor([position])

    loaded = pipeline.load(imported(decoder(), *step(0, 0)), "reference")
    for text in (1, 2):
        eager = decoder()
        for position in range(3):
            assert_close(loaded(*step(position, text)), eager(*step(position, text)).detach())
        loaded.reset()
