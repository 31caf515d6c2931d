"""Vulkan's validation layer, with synchronization checks, and what it has to say."""

import contextlib
import ctypes
import fcntl
import json
import os
from pathlib import Path

from support.tools import ROOT

# Debian's layer would hide cooperative matrices.
NEW_LAYER = ROOT / ".tools/validation/share/vulkan/explicit_layer.d"
_MANIFEST = Path("/usr/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json")
_CAPACITY = 1 << 20


class ValidationLog:
    """The layer truncates a plain log for each instance, so it writes to a pipe, from any process."""

    installed = _MANIFEST.exists()

    def __init__(self, folder):
        # Loading the layer takes longer than opening a device, and the loader would do it for each.
        self._library = ctypes.CDLL(json.loads(_MANIFEST.read_text())["layer"]["library_path"])
        pipe, settings = folder / "messages", folder / "vk_layer_settings.txt"
        os.mkfifo(pipe)
        self._pipe = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
        fcntl.fcntl(self._pipe, fcntl.F_SETPIPE_SZ, _CAPACITY)
        values = {
            "debug_action": "VK_DBG_LAYER_ACTION_LOG_MSG",
            "log_filename": pipe,
            "report_flags": "error,warn",
            "duplicate_message_limit": 3,
            "enables": "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
        }
        settings.write_text("".join(f"khronos_validation.{key} = {value}\n" for key, value in values.items()))
        self.environment = {
            "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
            "VK_LAYER_SETTINGS_PATH": str(settings),
        }

    def take(self):
        """The messages since the last call."""
        with contextlib.suppress(BlockingIOError):
            return os.read(self._pipe, _CAPACITY).decode(errors="replace")
        return ""
