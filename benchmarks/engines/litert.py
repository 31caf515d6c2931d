"""LiteRT's GPU back end, which reaches Vulkan through WebGPU."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.problem import Array
from benchmarks.trial import FallbackError, Run


def model(path: Path, inputs: Sequence[Array], in_f32: bool) -> Run:
    """Its default precision is f16."""
    from ai_edge_litert.compiled_model import CompiledModel
    from ai_edge_litert.gpu_options import GpuOptions
    from ai_edge_litert.hardware_accelerator import HardwareAccelerator
    from ai_edge_litert.interpreter import Interpreter
    from ai_edge_litert.options import Options

    options = Options(HardwareAccelerator.GPU, gpu_options=GpuOptions(enforce_f32=in_f32))
    compiled = CompiledModel.from_file(str(path), options=options)
    if not compiled.is_fully_accelerated():
        raise FallbackError
    sources, results = compiled.create_input_buffers(0), compiled.create_output_buffers(0)
    ports = Interpreter(str(path)).get_output_details()

    def run() -> Array:
        for buffer, array in zip(sources, inputs, strict=True):
            buffer.write(array)
        compiled.run_by_index(0, sources, results)
        pairs = zip(results, ports, strict=True)
        first, *_ = (buffer.read(int(port["shape"].prod()), port["dtype"]) for buffer, port in pairs)
        return first

    return run
