"""PyTorch's random ops, against its own distributions."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import pipeline
from frontends.harness import Function
from random_ops.samples import COUNT, assert_alike_in_distribution

WEIGHTS = torch.tensor([1.0, 0, 5, 2, 0.5])
# Each is a function of a tensor of 0.25s.
DRAWS = {
    "rand": lambda x: torch.rand(x.shape, dtype=torch.float16),
    "rand_like": torch.rand_like,
    "uniform_": lambda x: x.double().uniform_(-3, 2),
    "randn": lambda x: torch.randn(2, len(x), dtype=torch.bfloat16),
    "randn_like": torch.randn_like,
    "normal": lambda x: torch.normal(x, 2 * x) + torch.normal(1.0, x) + torch.normal(x, 0.5),
    "normal of numbers": lambda x: torch.normal(3.0, 2.0, x.shape) + x.clone().normal_(1, 3),
    "randint": lambda x: torch.randint(-3, 4, x.shape) + torch.randint(5, x.shape),
    "randint_like": lambda x: torch.randint_like(x, 3) + torch.randint_like(x, 2, 9),
    "random_": lambda x: x.to(torch.uint8).random_() + x.long().random_(100),
    "bernoulli": lambda x: x.bernoulli() + 2 * x.clone().bernoulli_(0.9) + 4 * x.clone().bernoulli_(x[:1]),
    "exponential_": lambda x: x.clone().exponential_(3),
    "log_normal_": lambda x: x.clone().log_normal_(0.5, 0.3),
    "cauchy_": lambda x: x.clone().cauchy_(1, 2),
    "geometric_": lambda x: x.long().geometric_(0.3),
    "multinomial": lambda x: (x[:, None] * WEIGHTS).multinomial(1),
    "with replacement": lambda x: WEIGHTS.multinomial(COUNT, replacement=True),
    "without replacement": lambda x: (x[:, None] * WEIGHTS).multinomial(2) @ torch.tensor([5, 1]),
    "dropout": lambda x: functional.dropout(x, 0.3),
    "dropout1d": lambda x: functional.dropout1d(x[:, None].expand(-1, 2), 0.3).sum(1),
    "gumbel_softmax": lambda x: functional.gumbel_softmax(torch.stack([x, -x], 1))[:, 0],
}


def on_the_reference(model, *inputs, **options):
    return pipeline.load(pipeline.lower(model, "imported", inputs, **options), "reference")


@pytest.mark.models
def test_distributions():
    model, x = Function(lambda x: [draw(x) for draw in DRAWS.values()]), torch.full([COUNT], 0.25)
    torch.manual_seed(0)
    for pair in zip(on_the_reference(model, x)(x), model(x), DRAWS, strict=True):
        assert_alike_in_distribution(*pair)


def test_along_a_range(driver):
    def function(x):
        noise = torch.randn_like(x) if x.shape[0] > 1 else x
        return noise, torch.randperm(x.shape[0]), torch.randint(x.shape[0], (200,))

    model = pipeline.load(pipeline.compile(Function(function), torch.ones(3), shapes={"arr_0": [(1, 16)]}))
    for length in (1, 7):
        noise, order, picks = model(torch.ones(length))
        assert len(noise.unique()) == length
        assert order.sort().values.tolist() == picks.unique().tolist() == list(range(length))
    assert not torch.equal(order, model(torch.ones(7))[1])


def test_probabilities_are_checked():
    model = on_the_reference(Function(lambda x, p: (x.multinomial(1), p.bernoulli())), WEIGHTS, WEIGHTS / 5)
    for x, p, cause in [
        (-WEIGHTS, 0, "not negative"),
        (0 * WEIGHTS, 0, "all 0"),
        (WEIGHTS, 2, "from 0 to 1"),
    ]:
        with pytest.raises(pipeline.InputError, match=cause):
            model(x, torch.full([5], float(p)))


def test_dropout_draws_only_where_it_is_meant_to():
    x, model = torch.ones(64), nn.Sequential(nn.ReLU(), nn.Dropout())
    for source in (model, torch.export.export(model, (x,))):
        with pytest.raises(pipeline.CompileError, match=r"in training mode.*without \.eval\(\)"):
            pipeline.lower(source, "imported", (x,))
    assert model.training
    model.eval()[1].train()
    assert on_the_reference(model, x)(x).unique().tolist() == [0, 2]


def test_noise_that_a_model_keeps_is_drawn_once():
    class Keeps(nn.Module):
        noise = None

        def forward(self, x):
            if self.noise is None:
                self.noise = torch.randn(4)
            return x + self.noise

    model = on_the_reference(Keeps(), x := torch.zeros(4))
    assert model(x).any() and torch.equal(model(x), model(x))


def seeding(x):
    torch.manual_seed(0)
    return torch.rand_like(x)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (seeding, "manual_seed"),
        (lambda x: torch.rand(4, generator=torch.default_generator), "Generator"),
        (lambda x: torch.randn(4, dtype=torch.complex64).real, "complex"),
        (torch.poisson, "poisson is not supported"),
    ],
)
def test_what_we_cannot_draw_is_refused(function, cause):
    with pytest.raises(pipeline.CompileError, match=cause):
        pipeline.lower(Function(function), "imported", torch.ones(4))


def test_what_pytorch_cannot_export_is_an_error_of_ours():
    with pytest.raises(pipeline.ModelError, match="cannot trace"):
        pipeline.lower(Function(lambda x: x.clone().random_(1, 4)), "imported", torch.ones(4))


def test_a_loop_draws_anew_at_each_step():
    def function(x):
        def step(number, rows):
            return number + 1, torch.cat([rows[1:], torch.randn_like(rows[:1])])

        return torch.while_loop(lambda number, _: number < 4, step, (torch.tensor(0), x))[1]

    x = torch.zeros(4, 3)
    assert len(on_the_reference(Function(function), x)(x).unique()) == 12


def test_torch_compile_follows_manual_seed():
    def function(x):
        first = torch.rand_like(x)
        torch._dynamo.graph_break()
        return torch.cat([first, torch.rand_like(x)])

    compiled = torch.compile(function, backend="pipeline", options={"device": "reference"})
    results = []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        results.append(compiled(torch.ones(8)))
    assert len(torch.cat(results[:2]).unique()) == 32 and torch.equal(results[0], results[2])
