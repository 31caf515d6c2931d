"""ONNX Runtime, on its WebGPU provider (which runs on Vulkan) or on the CPU."""

import os
from collections.abc import Mapping
from pathlib import Path

from benchmarks.problem import Array, Linear
from benchmarks.trial import FallbackError, Run


def linear(linear: Linear, webgpu: bool, accuracy_level: int = 0) -> Run:
    from benchmarks.onnx_linear import nbits_model, qdq_model

    source = qdq_model(linear) if linear.scheme == "w8a8" else nbits_model(linear, accuracy_level)
    try:
        return model(source.SerializeToString(), {"x": linear.x}, webgpu, allow_cpu_nodes=False)
    except Exception as error:
        # ONNX Runtime has no class for it.
        if "fallback to CPU EP" in str(error):
            raise FallbackError from error
        raise


def model(
    source: Path | bytes, inputs: Mapping[str, Array], webgpu: bool, allow_cpu_nodes: bool = True
) -> Run:
    """A whole model needs `allow_cpu_nodes`: the provider leaves its 64-bit index arithmetic to the CPU."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    if webgpu:
        import onnxruntime_ep_webgpu as plugin

        onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
        devices = [
            device for device in onnxruntime.get_ep_devices() if device.ep_name == plugin.get_ep_name()
        ]
        options.add_provider_for_devices(devices[:1], {})
        options.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(not allow_cpu_nodes)))
        options.intra_op_num_threads = 1
    else:
        # Without this, int8 products saturate on x86 processors that lack VNNI.
        options.add_session_config_entry("session.x64quantprecision", "1")
    session, feed = onnxruntime.InferenceSession(source, options), dict(inputs)
    return lambda: session.run(None, feed)[0]
