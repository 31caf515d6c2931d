"""A thin layer over the `vulkan` binding: late import, error codes, and the lifetime of handles."""

import importlib
import sys
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from pipeline._runtime.process import Process, current_process
from pipeline_errors import DeviceError

# A Vulkan handle, structure or pointer, as cffi holds it.
Handle = Any


def no_driver(platform: str) -> str:
    advice = {
        "darwin": "Install MoltenVK (brew install molten-vk vulkan-loader), or the Vulkan SDK",
        "win32": "Install your GPU's driver from its maker",
    }
    on_linux = (
        "Install your GPU's driver, or a software one (on Debian and Ubuntu: apt install mesa-vulkan-drivers)"
    )
    return f"no Vulkan driver was found. {advice.get(platform, on_linux)}"


NO_DRIVER = no_driver(sys.platform)
# Names that the binding does not try: Android's only one, and folders that macOS does not search.
_MORE_LIBRARIES = (
    "libvulkan.so",
    *(
        folder + name
        for name in ("libvulkan.1.dylib", "libMoltenVK.dylib")
        for folder in ("", "/usr/local/lib/", "/opt/homebrew/lib/")
    ),
)

# By VkResult.
FAILURES = {
    -1: "the Vulkan driver ran out of host memory",
    -2: "the device ran out of memory",
    -4: (
        "the device was lost; open it and load the model again. If the call was long, the system's timeout "
        "may have reset it: TdrDelay on Windows, amdgpu.lockup_timeout or Intel's preempt_timeout_ms on "
        "Linux. Raise that, or use smaller inputs"
    ),
    -9: NO_DRIVER,
}


class _SearchingFfi:
    """The binding's `ffi`, but it knows more names for the Vulkan library."""

    def __init__(self, ffi: Any) -> None:
        self._ffi = ffi

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ffi, name)

    def dlopen(self, name: str) -> Any:
        for library in _MORE_LIBRARIES:
            with suppress(OSError):
                return self._ffi.dlopen(library)
        raise OSError(f"cannot open {name}")


def _import_binding() -> Any:
    """The binding opens the library as it is imported, and takes no other name for it."""
    with suppress(OSError):
        return importlib.import_module("vulkan")
    declarations: Any = importlib.import_module("vulkan._vulkancache")
    ffi = declarations.ffi
    declarations.ffi = _SearchingFfi(ffi)
    try:
        module: Any = importlib.import_module("vulkan")
    finally:
        declarations.ffi = ffi
    module.ffi = module._vulkan.ffi = ffi
    return module


class _Binding:
    """The `vulkan` module, imported on first use: the import fails on a machine with no Vulkan loader."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            module = _import_binding()
        except OSError:
            raise DeviceError(NO_DRIVER) from None
        value = getattr(module, name)
        setattr(self, name, value)
        return value


vk = _Binding()


def failure(result: int, function: str) -> DeviceError:
    name = getattr(vk.exception_codes.get(result), "__name__", f"error {result}")
    return DeviceError(FAILURES.get(result) or f"{function} failed with {name}")


def check(result: int | None, function: str) -> None:
    if result is not None and result < 0:
        raise failure(result, function)


def call(function: str, *arguments: object) -> None:
    check(getattr(vk.lib, function)(*arguments), function)


def pointer(structure: Handle) -> Handle:
    """The address of a structure, which the caller must keep alive."""
    return vk.ffi.addressof(structure)


def text(characters: Handle) -> str:
    return str(vk.ffi.string(characters).decode(errors="replace"))


def fetch(kind: str, function: str, *arguments: object) -> Handle:
    """Calls a function whose last parameter receives one `kind`."""
    result = vk.ffi.new(f"{kind}*")
    call(function, *arguments, result)
    return result[0]


def fetch_all(kind: str, function: Callable[..., int | None], *arguments: object) -> Handle:
    """Calls a function of Vulkan's count-then-fill convention. The elements live as long as the array."""
    count = vk.ffi.new("uint32_t*")
    check(function(*arguments, count, vk.ffi.NULL), f"listing {kind}")
    items = vk.ffi.new(f"{kind}[]", count[0])
    if "sType" in dict(getattr(vk.ffi.typeof(kind), "fields", ())):
        for item in items:
            item.sType = getattr(vk, kind)().sType
    if count[0]:
        check(function(*arguments, count, items), f"listing {kind}")
    return items


def chain(head: Handle, *extensions: Handle) -> Handle:
    """Links structures through `pNext`, and returns the address of the first."""
    following = vk.ffi.NULL
    for structure in reversed((head, *extensions)):
        structure.pNext = following
        following = pointer(structure)
    return following


def _destroy(objects: ExitStack, owner: Process) -> None:
    if not owner.is_ancestor:
        objects.close()


class HandleScope:
    """Owns Vulkan objects, and destroys them in reverse order when it is closed or collected."""

    def __init__(self, parent: object = None) -> None:
        self._stack = ExitStack()
        # The parent's objects must outlive ours, so our clean-up holds on to it.
        self._stack.callback(id, parent)
        self._finalizer = weakref.finalize(self, _destroy, self._stack, current_process())
        # At exit, another thread or an exit handler may still be using a model. The system frees it anyway.
        self._finalizer.atexit = False

    def close(self) -> None:
        self._finalizer()

    def defer(self, function: Callable[..., object], *arguments: object) -> None:
        self._stack.callback(function, *arguments)

    def create(self, device: Handle, kind: str, info: Handle) -> Handle:
        handle = fetch(f"Vk{kind}", f"vkCreate{kind}", device, pointer(info), vk.ffi.NULL)
        self.defer(call, f"vkDestroy{kind}", device, handle, vk.ffi.NULL)
        return handle
