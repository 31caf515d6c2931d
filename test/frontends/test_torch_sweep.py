"""A seeded part of `make test-torch-ops`."""

import random

import pytest
import torch

from pipeline._frontends.aten import LOWERINGS, UNGATED
from pipeline._frontends.pytorch.checked import checked_pairs
from torch_sweep import database, edges, mlir, programs, ranged
from torch_sweep.cases import FAILED, FAULTS, RIGHT, WRONG, Case, fault
from torch_sweep.judge import judge


@pytest.mark.models
def test_samples_of_the_operator_database():
    rng = random.Random(0)
    names = rng.sample(sorted(database.operators()), 25)
    drawn = [database.some_of(database.samples(name, rng.choice(database.TYPES)), 1, 0) for name in names]
    cases = judge([case for group in drawn for case in group], ["reference"], export=False)
    assert {case.name: case.detail for case in cases if case.outcome in (WRONG, FAILED)} == {}
    assert sum(case.outcome == RIGHT for case in cases) >= 8


def test_edge_values():
    rng = random.Random(0)
    drawn = [edges.samples(name, rng.choice(database.TYPES))[0] for name in rng.sample(edges.NAMES, 25)]
    cases = judge(drawn, ["reference"], export=False)
    assert cases
    assert {case.name: case.detail for case in cases if case.outcome != RIGHT} == {}


@pytest.mark.models
def test_samples_as_mlir_text():
    rng = random.Random(0)
    names = [(database, name) for name in rng.sample(sorted(database.operators()), 12)]
    names += [(edges, name) for name in rng.sample(edges.NAMES, 8)]
    drawn = [
        database.some_of(source.samples(name, rng.choice(database.TYPES)), 1, 0) for source, name in names
    ]
    trials = mlir.trials_of([case for cases in drawn for case in cases], ("whole", "raw", "torch"))
    mlir.judge(trials, ["reference"], gate=True)
    assert {(x.case.name, x.form): x.detail for x in trials if x.outcome in FAULTS} == {}
    assert {trial.form for trial in trials if trial.outcome == RIGHT} == set(mlir.FORMS) - {"linalg"}


def test_random_programs(driver):
    cases = judge(list(map(programs.program, range(4))), ["reference", None])
    assert [(case.outcome, case.detail) for case in cases] == [(RIGHT, "")] * 4


def test_random_programs_with_ranges(driver):
    cases = [case for case in map(programs.program, (0, 3)) if ranged.judge(case, [None])]
    assert [(case.outcome, case.detail) for case in cases] == [(RIGHT, "")] * 2


def test_the_table_lists_every_lowering():
    assert {op for op, _ in checked_pairs()} == set(LOWERINGS) - UNGATED


def test_the_judge_sees_a_wrong_number():
    x = torch.tensor([1.0, 2, torch.nan])
    case = Case("negation", torch.neg, [x])
    case.expected = case.expect()
    assert not fault(case, [-x])
    assert all(fault(case, [wrong]) for wrong in (-x * 1.001, -x.nan_to_num(), -x.double(), -x[None]))
