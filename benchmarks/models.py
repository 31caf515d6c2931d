"""Whole models beside ONNX Runtime. They come from the tests' zoo, with weights from the Hugging Face hub."""

import logging
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pipeline
from benchmarks.engines import ort, ours
from benchmarks.linear import CPU, OURS, PEER_TOLERANCE
from benchmarks.problem import Array
from benchmarks.table import Row, Table, ratio
from benchmarks.trial import Engine, Outcome, TrialSettings, fastest

if TYPE_CHECKING:
    import zoo
    from onnx_import import zoo as onnx_zoo

_PEER = "ORT WebGPU"


def run(settings: TrialSettings) -> Table:
    import onnx

    import zoo
    from onnx_import import zoo as onnx_zoo

    # The ONNX exporter narrates its work.
    logging.disable(logging.WARNING)
    table = Table("Whole models, host to host, in ms")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)

        minilm = onnx_zoo.build("minilm_onnx_nbits")
        path = minilm.save(folder)
        peers = time_peers(path, minilm.feeds, minilm.expected, settings)
        artifact = pipeline.compile(path, shapes=minilm.shapes, tuning=False)
        add_row(table, artifact, minilm, peers, settings)

        float_network, feeds = onnx_zoo.exported("resnet18_int8")
        onnx.save(float_network, path := folder / "float_resnet18.onnx")
        network, tensors = zoo.float_network("resnet18_int8")
        peers = time_peers(path, feeds, network(*tensors).detach().numpy(), settings)
        resnet = zoo.build("resnet18_int8")
        add_row(table, pipeline.compile(resnet.program, tuning=False), resnet, peers, settings)
    table.notes.append("ONNX Runtime runs the same MiniLM file, and the float ResNet-18.")
    return table


def add_row(
    table: Table,
    artifact: pipeline.Artifact,
    sample: "zoo.Sample | onnx_zoo.Sample",
    peers: dict[str, Outcome],
    settings: TrialSettings,
) -> None:
    """Times the artifact on the sample, beside the peers."""
    with tempfile.TemporaryDirectory() as folder:
        artifact.save(path := Path(folder, "model.vkm"))
        engine = Engine(OURS, partial(ours.model, path, sample.inputs), sample.bound)
        outcomes = fastest(sample.name, [engine], sample.expected, settings) | peers
    times = {engine: outcome.milliseconds for engine, outcome in outcomes.items()}
    row: Row = {"model": sample.name, "dispatches": len(artifact.manifest.entry_points[0].dispatches)}
    row |= {OURS: times[OURS], _PEER: times[_PEER], "speed-up": ratio(times[_PEER], times[OURS])}
    table.rows.append(row | {CPU: times[CPU]})
    table.notes += [f"{engine} on {sample.name}: {o.failure}" for engine, o in outcomes.items() if o.failure]
    table.failed |= times[OURS] is None


def time_peers(
    path: Path, feeds: Mapping[str, Array], expected: Array, settings: TrialSettings
) -> dict[str, Outcome]:
    engines = [
        Engine(name, partial(ort.model, path, feeds, webgpu), PEER_TOLERANCE, uses_vulkan=webgpu)
        for name, webgpu in ((_PEER, True), (CPU, False))
    ]
    return fastest(path.stem, engines, expected, settings)
