"""What only the C library offers. The tests that take `runtime` hold it to the rest."""

import re
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pipeline._artifact import Artifact
from pipeline._runtime.vulkan import chain, vk
from pipeline.runtime import Device
from pipeline_errors import ArtifactError, DeviceError, InputError, UsageError
from support.broken import edited, sound
from support.command import command
from support.disguise import Intercepted
from support.drivers import LAVAPIPE_22, SWIFTSHADER
from support.handmade import BIAS, biased, checked, needing, program, reusing
from support.tools import ROOT, run

X = np.arange(4, dtype=np.int32)


def test_the_contents_list_entry_points_ranges_and_state(c_runtime):
    text = c_runtime.text
    with ExitStack() as stack:
        artifact = c_runtime.open_artifact(sound(), stack)
        contents = c_runtime.fetch("vkm_contents", "vkm_artifact_contents", artifact)
        entry = contents.entry_points[0]
        counts = contents.entry_point_count, entry.input_count, entry.output_count, contents.state_count
        assert (text(contents.target), text(entry.name), counts) == ("portable", "main", (1, 2, 2, 1))
        b, total = entry.inputs[1], contents.state[0]
        assert (text(b.name), text(b.dtype), b.item_size, b.most_bytes) == ("b", "int32", 4, 256)
        assert [(text(x.name), x.least, x.most) for x in b.axes[0 : b.rank]] == [
            ("rows", 1, 4),
            ("columns", 2, 16),
        ]
        assert (text(total.name), total.axes.least, total.axes.most, bool(total.axes.name)) == (
            "total",
            4,
            4,
            False,
        )


def test_attachments_are_listed_and_read(c_runtime):
    ffi, plain = c_runtime.ffi, sound()
    files = {"tokenizer.json": b"{}\0{}", "empty": b"", "voices/a.bin": bytes(range(256))}
    with ExitStack() as stack:
        artifact = c_runtime.open_artifact(Artifact(plain.manifest, plain.shaders, plain.data, files), stack)
        contents = c_runtime.fetch("vkm_contents", "vkm_artifact_contents", artifact)
        listed = contents.attachments[0 : contents.attachment_count]
        assert [c_runtime.text(attachment.name) for attachment in listed] == sorted(files)
        for name, data in files.items():
            found = c_runtime.fetch("vkm_attachment", "vkm_artifact_attachment", artifact, name.encode())
            assert ffi.buffer(found.data, found.size)[:] == data
        with pytest.raises(InputError, match=r"'token'\. The artifact has empty, tokenizer\.json, voices"):
            c_runtime.fetch("vkm_attachment", "vkm_artifact_attachment", artifact, b"token")


def test_a_version_1_file_names_the_upgrade(c_runtime, driver):
    old = ROOT / "test/artifact/version_1.vkm"
    with pytest.raises(ArtifactError, match=r"version_1.vkm: it has format version 1.*`pipeline upgrade`"):
        c_runtime.read(old)
    command("upgrade", old, "-o", "new.vkm").succeeded()
    assert_array_equal(c_runtime.load("new.vkm")["read"](np.int32([1, 0, 1])), np.full((3, 3), 10))


def test_null_pointers_are_errors(c_runtime):
    ffi, lib = c_runtime.ffi, c_runtime.lib
    functions = [name for name in dir(lib) if name.startswith("vkm_")]
    assert len(functions) == 21
    for name in functions:
        kinds = ffi.typeof(getattr(lib, name)).args
        status = getattr(lib, name)(*(ffi.cast(kind, 0) for kind in kinds))
        if status is not None:
            with pytest.raises(UsageError, match=f"{name} was given a null pointer"):
                c_runtime.check(status)


@pytest.mark.parametrize(
    ("field", "value", "error", "message"),
    [
        ("size", 12, InputError, "has 12 bytes, but its type and shape take 16"),
        ("data", None, UsageError, "the data of input 'x' is null"),
        ("dtype", None, UsageError, "has no dtype"),
        ("rank", 33, UsageError, "a rank past 32"),
        ("shape", [-4], InputError, r"expected int32\[4\], got int32\[-4\]"),
    ],
)
def test_a_tensor_that_is_filled_in_wrongly_is_named(c_runtime, driver, field, value, error, message):
    ffi, model = c_runtime.ffi, c_runtime.load(program(biased()))
    fields = {
        "dtype": ffi.new("char[]", b"int32"),
        "rank": 1,
        "shape": [4],
        "data": ffi.from_buffer(X),
        "size": 16,
    }
    tensor = ffi.new("vkm_tensor*", fields | {field: ffi.NULL if value is None else value})
    results = ffi.new("vkm_tensor**", tensor)
    with pytest.raises(error, match=message):
        c_runtime.check(c_runtime.lib.vkm_model_run(model.handle, ffi.NULL, tensor, 1, results, ffi.NULL))
    assert not results[0]


def test_results_may_be_the_next_inputs(c_runtime, driver):
    ffi, model = c_runtime.ffi, c_runtime.load(program(reusing(4)))
    name, results = ffi.new("char[]", b"int32"), ffi.new("vkm_tensor**")
    inputs, (a, b) = ffi.new("vkm_tensor[]", [(name, 1, [4], ffi.from_buffer(X), 16)] * 2), (X, X)
    for _ in range(3):
        c_runtime.check(c_runtime.lib.vkm_model_run(model.handle, ffi.NULL, inputs, 2, results, ffi.NULL))
        inputs, (a, b) = results[0], (2 * a + 3 * b, 3 * a + 4 * b)
    assert_array_equal([model.array(inputs[0]), model.array(inputs[1])], [a, b])


@pytest.mark.parametrize("start", ["", "a", "aa"])
def test_a_long_message_is_cut_between_characters(c_runtime, driver, start):
    entry = checked()
    entry = replace(entry, checks=(replace(*entry.checks, message=start + "語" * 400),))
    with pytest.raises(InputError, match=r"^a*語+\.+$"):
        c_runtime.load(program(entry))(np.int32([3]))


def test_a_device_is_chosen_as_python_chooses(c_runtime, monkeypatch):
    manifests = [driver.environment()["VK_ICD_FILENAMES"] for driver in (LAVAPIPE_22, SWIFTSHADER)]
    for variable in SWIFTSHADER.environment():
        monkeypatch.setenv(variable, ":".join(manifests))
    with ExitStack() as stack:
        for choice in (None, 1, "swiftSHADER", "mesa"):
            name = c_runtime.fetch("char", "vkm_device_name", c_runtime.open_device(choice, stack))
            assert c_runtime.text(name) == Device(choice).info.name
        with pytest.raises(DeviceError, match=r"no Vulkan device matches '2'. The devices are 0: .*; 1: "):
            c_runtime.open_device(2, stack)


def test_both_runtimes_find_the_same_features(c_runtime, each_driver):
    documented = re.findall(r"`(?!shape_)([a-z0-9_]+)`(?=[^|]*\|.*\|$)", features_table(), re.MULTILINE)
    lacking = sorted(set(documented) - set(Device().info.features))
    with pytest.raises(DeviceError) as refusal:
        c_runtime.load(needing("warp_drive", *sorted(documented)))
    assert len(documented) >= 15
    assert re.findall(r"the feature (\w+)", str(refusal.value)) == ["warp_drive", *lacking]


def features_table():
    return (ROOT / "docs/artifact-format.md").read_text().partition("### Features")[2].partition("\n## ")[0]


def adopted(c_runtime, stack, **fields):
    """The app's device is Python's. The library finds Vulkan's functions by itself."""
    vulkan = c_runtime.vulkan_of(Device(), stack)
    for name, value in ({"get_instance_proc_addr": c_runtime.ffi.NULL} | fields).items():
        setattr(vulkan, name, value)
    device = c_runtime.fetch("vkm_device", "vkm_device_adopt", vulkan)
    stack.callback(c_runtime.lib.vkm_device_close, device)
    return device


def test_an_apps_device_has_only_the_features_that_it_was_created_with(c_runtime, use_driver):
    use_driver(LAVAPIPE_22)
    core, newer = (
        vk.VkPhysicalDeviceFeatures(shaderInt64=1, shaderFloat64=1),
        vk.VkPhysicalDeviceVulkan12Features(shaderInt8=1),
    )
    info = vk.VkDeviceCreateInfo(pEnabledFeatures=core)
    needed = ["int8", "int16", "int64", "float64"]
    with ExitStack() as stack:
        artifact = c_runtime.open_artifact(needing(*needed), stack)
        for given, lacking in [(0, needed), (chain(info, newer), ["int16"])]:
            device = adopted(c_runtime, stack, device_info=c_runtime.ffi.cast("void*", given))
            with pytest.raises(DeviceError, match="Create the VkDevice with those features") as refusal:
                c_runtime.fetch("vkm_model", "vkm_model_load", device, artifact, c_runtime.ffi.NULL)
            assert re.findall(r"the feature (\w+)", str(refusal.value)) == lacking
        for fields, message in [
            ({"queue_family": 9}, "cannot compute"),
            ({"api_version": 0}, "1.1 or later"),
        ]:
            with pytest.raises(UsageError, match=message):
                adopted(c_runtime, stack, **fields)


def test_an_apps_queue_is_used_under_its_lock_and_waited_for_outside(c_runtime, driver, monkeypatch):
    ffi, events, vulkan_of = c_runtime.ffi, [], c_runtime.vulkan_of
    lock, unlock = (
        ffi.callback("void(void*)", lambda _, event=event: events.append(event)) for event in "()"
    )

    def with_lock(*arguments):
        vulkan = vulkan_of(*arguments)
        vulkan.lock_queue, vulkan.unlock_queue = lock, unlock
        return vulkan

    monkeypatch.setattr(c_runtime, "vulkan_of", with_lock)
    model, real = c_runtime.load(program(biased()), Device()), vk.lib
    noting = {
        name: lambda *x, name=name: events.append(name) or getattr(real, name)(*x)
        for name in ("vkQueueSubmit", "vkWaitForFences")
    }
    monkeypatch.setattr(vk, "lib", Intercepted(**noting))
    events.clear()
    assert_array_equal(model(X), X + BIAS[:4])
    assert events == ["(", "vkQueueSubmit", ")", "vkWaitForFences"]


def test_weights_past_the_staging_buffer_move_in_chunks(c_runtime, driver):
    weights, artifact = np.arange(9 << 20, dtype=np.int32), program(biased())
    manifest = edited(artifact.manifest, "buffers.0.size", weights.nbytes)
    manifest = edited(manifest, "entry_points.0.dispatches.0.bindings.1.span.offset", 35 << 20)
    model = c_runtime.load(Artifact(manifest, artifact.shaders, {0: weights}), Device(_staged=True))
    assert_array_equal(model(X), X + weights[35 << 18 :][:4])


def test_the_drivers_cache_is_kept_and_never_trusted_once_damaged(c_runtime, driver, monkeypatch):
    """The software drivers cache nothing, so this one's data is made up."""
    data, real, given = bytes(range(100)), vk.lib, []

    def create(device, info, *rest):
        given.append(
            vk.ffi.buffer(info.pInitialData, info.initialDataSize)[:] if info.initialDataSize else b""
        )
        info.initialDataSize = 0
        return real.vkCreatePipelineCache(device, info, *rest)

    def read(device, cache, size, destination):
        size[0] = len(data)
        if destination:
            vk.ffi.memmove(destination, data, len(data))
        return vk.VK_SUCCESS

    monkeypatch.setattr(vk, "lib", Intercepted(vkCreatePipelineCache=create, vkGetPipelineCacheData=read))
    for turn in range(4):
        c_runtime.load(program(biased()), cache="cache")
        (file,) = Path("cache").iterdir()
        if turn == 1:
            file.write_bytes(file.read_bytes()[:-1] + b"?")
    assert given == [b"", data, b"", data]
    assert_array_equal(c_runtime.load(program(biased()), cache=file)(X), X + BIAS[:4])


def test_the_library_is_small_and_silent_and_has_no_globals(c_runtime):
    library = c_runtime.folder / "libvkm.so"
    assert library.stat().st_size < 120_000
    symbols = [line.split()[-2:] for line in run("nm", "--dynamic", library).splitlines()]
    header = (c_runtime.sources / "include/vkm.h").read_text()
    assert {name for kind, name in symbols if kind not in "Uw"} == set(re.findall(r"(vkm_\w+)\(", header))
    forbidden = re.compile(
        r"_*(vk[A-Z].*|v?f?printf.*|f?puts|perror|std(out|err)|abort|exit|assert.*|getenv)"
    )
    assert not [name for _, name in symbols if forbidden.fullmatch(name.partition("@")[0])]
    sections = run("size", "-A", *c_runtime.folder.glob("CMakeFiles/vkm.dir/**/*.o"))
    assert set(re.findall(r"^\.t?(?:bss|data)(?!\.rel\.ro)\S* +(\d+)", sections, re.MULTILINE)) == {"0"}
