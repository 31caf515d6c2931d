"""Which process owns a Vulkan object. A fork copies handles, but not the driver's threads or its device."""

import os
from collections import Counter

from pipeline_errors import DeviceError


class Process:
    def __init__(self) -> None:
        # True in a forked child, for the processes that it was forked from.
        self.is_ancestor = False
        # By name.
        self.open_devices: Counter[str] = Counter()

    def require_current(self) -> None:
        if self.is_ancestor:
            raise DeviceError(
                "the device was opened before this process was forked, and Vulkan does not survive a fork. "
                'Start workers with multiprocessing.get_context("spawn"), and load the model in each'
            )


_lineage = [Process()]


def current_process() -> Process:
    return _lineage[-1]


def require_no_inherited_device(name: str) -> None:
    for process in _lineage:
        if process.open_devices[name]:
            process.require_current()


def _after_fork() -> None:
    _lineage[-1].is_ancestor = True
    _lineage.append(Process())


# Windows has no fork.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
