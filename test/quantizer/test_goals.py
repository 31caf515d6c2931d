"""What one command makes of real models, and how the benchmark sets that beside the peers."""

import pytest

from benchmarks.quantizers.report import LEAST_COSINE, MOST_SIZE, report
from benchmarks.quantizers.results import MODELS, PLAIN, Result, Results, bounded


def row_of(tmp_path, *results):
    for result in results:
        Results(tmp_path / "model.json").add(result)
    (row,) = report({"model": Results(tmp_path / "model.json")}).rows
    return row


def test_only_a_peer_of_the_same_size_counts(tmp_path):
    row = row_of(
        tmp_path,
        Result("torchao", "int4", "small", 0.13, 0.3),
        Result("torchao", "int4", "alike", 0.151, 0.25),
        Result("torchao", "int4", "large", 0.19, 0.1),
        Result("ONNX Runtime", "int4", "large", 0.18, 0.15),
        Result("pipeline", "int4", PLAIN, 0.15, 0.2, file=0.19),
        Result("pipeline", "int4", bounded(0.25), 0.14, 0.26, file=0.16),
    )
    assert (row["torchao"], row["ONNX Runtime"]) == ("0.250 at 0.151", "0.150 at 0.180, larger")
    assert (row["size"], row["error"], row["smaller"]) == ("met", "met", "without shaders")
    assert row["--max-error"] == "0.260 at 0.140 (0.160), over"


def test_a_later_result_replaces_an_earlier_one_and_may_miss(tmp_path):
    row = row_of(
        tmp_path,
        Result("torchao", "int8", "large", 0.35, 0.02),
        Result("pipeline", "int8", PLAIN, 0.26, 0.01),
        Result("pipeline", "int8", PLAIN, 0.29, 0.03, file=0.31),
        Result("pipeline", "int8", bounded(0.02), 0.36, 0.02, file=0.38),
    )
    assert (row["size"], row["error"], row["smaller"]) == ("missed", "missed", "missed")


def commands(model, folder):
    from benchmarks.quantizers.ours import Commands
    from benchmarks.quantizers.subjects import SUBJECTS

    return Commands(SUBJECTS[model], folder)


@pytest.mark.models
@pytest.mark.parametrize("scheme", MOST_SIZE)
@pytest.mark.parametrize("model", MODELS)
def test_the_artifact_is_a_small_share_of_the_float_model(model, scheme, tmp_path, driver):
    ours = commands(model, tmp_path)
    assert ours.quantize(scheme).stat().st_size <= MOST_SIZE[scheme] * ours.subject.float_bytes


@pytest.mark.models
def test_static_minilm_keeps_its_embeddings(tmp_path, driver):
    assert commands("minilm", tmp_path).plain("w8a8-static").cosine >= LEAST_COSINE
