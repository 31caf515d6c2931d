"""Runs artifacts in another process, which a driver may crash or hang."""

import multiprocessing
import signal
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from pipeline._artifact import Artifact
from pipeline._runtime.arrays import Array
from pipeline.runtime import Device, load
from pipeline_errors import DeviceError, PipelineError

PATIENCE_SECONDS = 60


class Worker:
    """The process starts when it is needed, and again after a failure, which may have lost its device."""

    def __init__(self, device_index: int) -> None:
        self._device_index = device_index
        self._running: tuple[BaseProcess, Connection] | None = None

    def run(self, artifact: Artifact, inputs: Sequence[Array]) -> Array:
        """Any failure of the driver is a `DeviceError`."""
        process, pipe = self._running = self._running or self._start()
        weights = {index: bytes(data) for index, data in artifact.data.items()}
        try:
            pipe.send((artifact.manifest, artifact.shaders, weights, inputs))
            is_in_time = pipe.poll(PATIENCE_SECONDS)
            reply: Array | str = pipe.recv() if is_in_time else f"the driver hung for {PATIENCE_SECONDS} s"
        except (EOFError, OSError):
            process.join()
            reply = f"the driver crashed, with the status {process.exitcode}"
        if isinstance(reply, str):
            self.close()
            raise DeviceError(reply)
        return reply

    def close(self) -> None:
        if self._running:
            (process, pipe), self._running = self._running, None
            process.kill()
            process.join()
            pipe.close()

    def _start(self) -> tuple[BaseProcess, Connection]:
        # Vulkan does not survive a fork.
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=serve, args=(self._device_index, theirs), daemon=True)
        with theirs:
            process.start()
        return process, ours


def serve(device_index: int, pipe: Connection) -> None:
    """Answers each request with its result, or with the message of its failure."""
    # An interrupt is the parent's to report.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    device = None
    with suppress(EOFError):
        while True:
            *parts, inputs = pipe.recv()
            try:
                device = device or Device(device_index)
                with load(Artifact(*parts), device, cache=False) as model:
                    pipe.send(model(*inputs))
            except PipelineError as error:
                pipe.send(str(error))
