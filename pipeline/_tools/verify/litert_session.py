"""Runs models on LiteRT in a process of its own, with the reference kernels wherever those can."""

import pickle
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from pipeline._frontends.litert.custom.detection import DETECTION, written_rows
from pipeline._frontends.litert.file import LiteRTModel, Operator, Signature, Subgraph
from pipeline._frontends.litert.tensors import listed, text
from pipeline._tools.verify.framework import NoAnswerError
from pipeline_ir.dtypes import Array

Call = tuple[Signature, Sequence[Array]]


class LiteRTSession:
    def __init__(self) -> None:
        self._worker: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._worker:
            self._worker.kill()
            self._worker.communicate()
        self._worker = None

    def run(self, model: LiteRTModel, calls: Sequence[Call]) -> tuple[list[Array], str]:
        """The outputs of the last call, and why they need not be ours to the code, if they need not."""
        operators = [(graph, operator) for graph in model.subgraphs for operator in graph.operators]
        try:
            if any(_is_blockwise_product(*pair) for pair in operators):
                raise NoAnswerError("a FULLY_CONNECTED has scales for blocks")
            doubt = next(filter(None, (_doubt_about(*pair) for pair in operators)), "")
            return self._run(model, "BUILTIN_REF", calls), doubt
        except NoAnswerError as error:
            doubt = f"only its optimized kernels run the model, and they round differently: {error}"
        with suppress(NoAnswerError):
            return self._run(model, "BUILTIN_WITHOUT_DEFAULT_DELEGATES", calls), doubt
        # Only XNNPACK has MediaPipe's ops.
        return self._run(model, "BUILTIN", calls), doubt

    def _run(self, model: LiteRTModel, resolver: str, calls: Sequence[Call]) -> list[Array]:
        requests = []
        for signature, inputs in calls:
            key, names, results = _ports(model, signature)
            requests.append((key, dict(zip(map(names.get, signature.inputs.values()), inputs, strict=True))))
        answer = self._ask((model.data, resolver, requests))
        values = {index: answer[name] for index, name in results.items()}
        _clear_unset_rows(signature.subgraph, values)
        return [values[index] for index in signature.outputs.values()]

    def _ask(self, request: object) -> dict[Any, Array]:
        script, pipe = Path(__file__).with_name("litert_worker.py"), subprocess.PIPE
        self._worker = worker = self._worker or subprocess.Popen(
            [sys.executable, "-P", script], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
        )
        assert worker.stdin and worker.stdout
        with suppress(BrokenPipeError, EOFError):
            pickle.dump(request, worker.stdin)
            worker.stdin.flush()
            if isinstance(answer := pickle.load(worker.stdout), str):
                raise NoAnswerError(answer)
            return answer
        self.__exit__()
        raise NoAnswerError("its interpreter crashed")


def _ports(model: LiteRTModel, signature: Signature) -> tuple[str | None, dict[int, Any], dict[int, Any]]:
    """What the interpreter calls a signature, its inputs and its outputs."""
    for table, own in zip(listed(model.table.signatureDefs), model.signatures, strict=False):
        if own is signature:
            inputs, outputs = (
                {x.tensorIndex: text(x.name) for x in listed(xs)} for xs in (table.inputs, table.outputs)
            )
            return text(table.signatureKey), inputs, outputs
    return None, {n: n for n in signature.inputs.values()}, {n: n for n in signature.outputs.values()}


def _is_blockwise_product(graph: Subgraph, operator: Operator) -> bool:
    """The reference kernel of LiteRT 2.3 returns only the bias for those."""
    scales = graph.tensors.port(operator.inputs[1]).quantization if operator.op == "FULLY_CONNECTED" else None
    return bool(scales and scales.block)


def _doubt_about(graph: Subgraph, operator: Operator) -> str:
    sums_codes = operator.op == "SUM" and graph.tensors.port(operator.outputs[0]).quantization
    if sums_codes and version("ai-edge-litert").startswith("2.3."):
        return "before 2.4, its SUM reads signed codes as unsigned: pip install -U ai-edge-litert"
    return ""


def _clear_unset_rows(graph: Subgraph, values: Mapping[int, Array]) -> None:
    """The detection post-process leaves them as it found the memory."""
    for operator in graph.operators:
        if operator.op == DETECTION and operator.outputs[-1] in values:
            is_written = written_rows(operator.options, int(values[operator.outputs[-1]][0]))
            for index in values.keys() & operator.outputs[:-1]:
                values[index][0, ~is_written] = 0
