"""A driver with a fault, for the process in which `pipeline check-device` runs its shaders."""

import os
import signal
import threading

import numpy as np
import pytest

from pipeline._runtime.vulkan import vk
from pipeline._tools.device_check.worker import serve
from support.disguise import Intercepted
from support.spirv import instructions

CAPABILITY, COPY, SHUFFLES = 17, 83, range(345, 349)
# Capabilities.
SHADER, SHUFFLE, PRESERVES_INFINITY = 1, 65, 4466


def miscompiles(code):
    """A shuffle gives the invocation its own value."""
    words = np.frombuffer(code, np.uint32, 5).tolist()
    for old, x in instructions(code):
        opcode, operands = (COPY, [*x[:2], x[3]]) if old in SHUFFLES else (old, x)
        words += [len(operands) + 1 << 16 | opcode, *operands]
    return np.array(words, np.uint32).tobytes()


def rejects(code):
    return None


def crashes(code):
    os.kill(os.getpid(), signal.SIGKILL)


def hangs(code):
    threading.Event().wait()


def serve_as(disguise, fault, capabilities, *arguments):
    """`fault` returns what the driver makes of a shader that declares one of the capabilities."""
    disguise.wear(pytest.MonkeyPatch())
    real = vk.lib

    def create(device, info, *rest):
        code = vk.ffi.buffer(info.pCode, info.codeSize)[:]
        if any(opcode == CAPABILITY and x[0] in capabilities for opcode, x in instructions(code)):
            code = fault(code)
        if code is None:
            return vk.VK_ERROR_INITIALIZATION_FAILED
        changed = vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code)
        return real.vkCreateShaderModule(device, vk.ffi.addressof(changed), *rest)

    vk.lib = Intercepted(vkCreateShaderModule=create)
    serve(*arguments)
