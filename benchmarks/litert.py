"""Small vision models beside LiteRT's GPU back end. Both engines are given the same `.tflite` file."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

import pipeline
from benchmarks.engines import litert, ours
from benchmarks.linear import OURS, PEER_TOLERANCE
from benchmarks.table import Table, ratio
from benchmarks.trial import Engine, TrialSettings, fastest

_PEER = "LiteRT GPU"
_TOLERANCE = 1e-4


def run(files: Sequence[Path], settings: TrialSettings) -> Table:
    """Without `files`, on models of the usual shapes with seeded weights."""
    from litert_import.networks import mobilenet, unet

    table = Table("LiteRT's float models, host to host, in ms")
    networks = {
        "MobileNetV2 0.5, 128×128": partial(mobilenet, 128, 0.5),
        "MobileNetV2, 224×224": mobilenet,
        "U-Net, 128×128": unet,
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, build in {} if files else networks.items():
            (path := Path(folder, "model.tflite")).write_bytes(build().model)
            _add_row(table, name, path, Path(folder), settings)
        for path in files:
            _add_row(table, path.stem, path, Path(folder), settings)
    table.notes.append("LiteRT has the faster of its two precisions. We compute in f32.")
    return table


def _add_row(table: Table, name: str, path: Path, folder: Path, settings: TrialSettings) -> None:
    from litert_import.graphs import interpreter, oracle

    random, ports = np.random.default_rng(0), interpreter(path).get_input_details()
    inputs = [random.uniform(0, 1, port["shape"]).astype(port["dtype"]) for port in ports]
    artifact = pipeline.compile(path, tuning=False)
    artifact.save(compiled := folder / "model.vkm")
    engines = [Engine(OURS, partial(ours.model, compiled, inputs), _TOLERANCE)] + [
        Engine(_PEER, partial(litert.model, path, inputs, in_f32), PEER_TOLERANCE) for in_f32 in (True, False)
    ]
    outcomes = fastest(name, engines, oracle(path, inputs)[0], settings)
    own, peers = outcomes[OURS].milliseconds, outcomes[_PEER].milliseconds
    dispatches = len(artifact.manifest.entry_points[0].dispatches)
    table.rows.append(
        {"model": name, "dispatches": dispatches, OURS: own, _PEER: peers, "speed-up": ratio(peers, own)}
    )
    table.notes += [f"{engine} on {name}: {o.failure}" for engine, o in outcomes.items() if o.failure]
    table.failed |= own is None
