"""The constants and tables of the Python runtime as C macros. A table is a list of initializers."""

import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping

from pipeline._artifact import container, dtypes, flat, validation
from pipeline._runtime import (
    adapter,
    device_info,
    features,
    memory,
    memory_types,
    needs,
    pipeline_cache,
    ports,
    rules,
    schedule,
    state,
    vulkan,
)

# By the Python module that defines and explains them.
_CONSTANTS: dict[str, Mapping[str, int | str]] = {
    container.__name__: {
        "FORMAT_NAME": container.FORMAT_NAME,
        "MANIFEST_MEMBER": container.MANIFEST,
        "PROGRAM_MEMBER": container.PROGRAM,
        "SHADER_MEMBER": container.SHADER.format("%zu"),
        "DATA_MEMBER": container.DATA.format("%lld"),
        "ATTACHMENT_FOLDER": container.ATTACHMENT.format(""),
        "MAX_MANIFEST_BYTES": container.MAX_MANIFEST_BYTES,
    },
    flat.__name__: {"PROGRAM_MAGIC": flat.MAGIC.decode()},
    validation.__name__: {
        "MAX_BUFFER_BYTES": validation.MAX_BUFFER_BYTES,
        "MAX_TOTAL_BYTES": validation.MAX_TOTAL_BYTES,
        "MAX_BUFFERS": validation.MAX_BUFFERS,
        "MAX_NESTING": validation.MAX_NESTING,
        "SPIRV_MAGIC": int.from_bytes(validation.SPIRV_MAGIC, "little"),
        "SPIRV_HEADER_BYTES": validation.SPIRV_HEADER_BYTES,
    },
    adapter.__name__: {
        "LAVAPIPE_LANES": adapter.LAVAPIPE_LANES,
        "PORTABILITY_ENUMERATION": adapter.PORTABILITY_ENUMERATION,
        "VALIDATION_LAYER": adapter.VALIDATION_LAYER,
    },
    device_info.__name__: {"AMD_VENDOR": device_info.AMD},
    features.__name__: {
        "PORTABILITY_SUBSET": features.PORTABILITY_SUBSET,
        "FLOAT_CONTROLS": features.FLOAT_CONTROLS,
        "SIZE_CONTROL": features.SIZE_CONTROL,
        "MATRICES": features.MATRICES,
        "DOT_PRODUCT": features.DOT_PRODUCT,
        "DRIVER_PROPERTIES_EXTENSION": features.DRIVER_PROPERTIES,
        "AMD_CORES": features.AMD_CORES,
        "NVIDIA_CORES": features.NVIDIA_CORES,
    },
    memory.__name__: {"STAGING_BYTES": memory.STAGING_BYTES, "FEW_BYTES": memory.FEW_BYTES},
    pipeline_cache.__name__: {"CACHE_HEADER_BYTES": pipeline_cache.HEADER_BYTES},
    ports.__name__: {"STAGING_ALIGNMENT": ports.STAGING_ALIGNMENT},
    schedule.__name__: {
        "MOST_PIECES": schedule.MOST_PIECES,
        "CORE_FLOPS": schedule.CORE_FLOPS,
        "GCN_CORE_FLOPS": schedule.GCN_CORE_FLOPS,
        "GCN_SUBGROUP": schedule.GCN_SUBGROUP,
        "DISCRETE_CORES": schedule.DISCRETE_CORES,
        "PHONE_CORES": schedule.PHONE_CORES,
        "OTHER_CORES": schedule.OTHER_CORES,
    },
    state.__name__: {"RANDOM_STATE": state.RANDOM_STATE},
}


def definitions() -> Iterator[str]:
    yield "/* What this runtime has in common with the Python one. */"
    yield '#include "vkm.h"'
    yield (
        f"#if VKM_FORMAT_VERSION != {container.FORMAT_VERSION} || VKM_MAX_RANK != {validation.MAX_RANK}\n"
        '#error "vkm.h must have the format version and the limit that Python has"\n#endif'
    )
    for module, constants in _CONSTANTS.items():
        lines = (f"#define {name} {_literal(value)}" for name, value in constants.items())
        yield "\n".join([f"/* {module} */", *lines])
    yield _table("ITEM_SIZES", "{dtype, bytes}", map(_row, dtypes.ITEM_SIZES.items()))
    yield from _feature_tables()
    yield from _device_tables()
    yield _table("RULES", "The rules for drivers, less those that only guide the compiler.", _rules())
    yield from _failure_tables()


def _feature_tables() -> Iterator[str]:
    flags = [*features.CORE_MEMBERS, *(name for group in features.GROUPS for name in group.members)]
    others = [name for name in flags if name not in features.SHADER_FEATURES]
    yield _list("SHADER_FEATURES", "The features that an artifact may name.", features.SHADER_FEATURES)
    yield _list("RUNTIME_FEATURES", "Those that only the runtime uses.", others)
    rows = [f'{{{_structure_type("Features2")}, VK_API_VERSION_1_1, ""}}']
    for group in features.GROUPS:
        core = _api_version(group.core) if group.core else "UINT32_MAX"
        rows.append(f"{{{_structure_type(group.structure)}, {core}, {_literal(group.extension)}}}")
    yield _table("FEATURE_GROUPS", "{structure, first version that has it, extension}", rows)
    yield f"#define FEATURE_GROUP_COUNT {len(rows)}"
    yield _table("FEATURE_FLAGS", "FLAG(feature, structure type, structure, member)", _feature_flags())
    pairs = (pair for pair in features.PREREQUISITES.items() if pair[0] in features.SHADER_FEATURES)
    rows = [f"{{FEATURE_{feature}, FEATURE_{prerequisite}}}" for feature, prerequisite in pairs]
    yield _table("PREREQUISITES", "{feature, one without which it is turned off}", rows)


def _feature_flags() -> Iterator[str]:
    """An app may also set a flag in the structure of a whole Vulkan version."""
    places = [("Features2", {name: f"features.{member}" for name, member in features.CORE_MEMBERS.items()})]
    for group in features.GROUPS:
        places.append((group.structure, group.members))
        if group.core:
            places.append(("Vulkan{}{}Features".format(*group.core), group.members))
    for structure, members in places:
        for name, member in members.items():
            yield f"FLAG({name}, {_structure_type(structure)}, {structure}, {member})"


def _device_tables() -> Iterator[str]:
    order = (f"(VkPhysicalDeviceType){adapter.KINDS.index(kind)} /* {kind} */" for kind in adapter.BEST_FIRST)
    yield _table("BEST_DEVICE_TYPES_FIRST", "The order of `pipeline devices`.", order)
    newest = (f"[{api}] = 0x{major}{minor:02x}" for (_, api), (major, minor) in needs.NEWEST_SPIRV.items())
    yield _table("NEWEST_SPIRV", "By the minor version of Vulkan.", newest)
    yield _table("SHAPE_PREFIX", "Of a feature that is a product of matrices.", [f'"{needs.SHAPE_PREFIX}"'])
    for name, preferred in memory_types.PREFERENCES.items():
        comment = "VkMemoryPropertyFlags, the best first."
        yield _table(f"{name.upper()}_MEMORY_FLAGS", comment, [", ".join(map(hex, preferred))])
    for name in ("DISCRETE_BUDGET", "OTHER_BUDGET", "SOFTWARE_BUDGET"):
        budget = getattr(schedule, name)
        members = (f".{field} = {amount:g}" for field, amount in budget._asdict().items())
        yield _table(name, "The work of one submission.", [", ".join(members)])
    phones = (f"{vendor:#x} /* {name} */" for name, vendor in schedule.PHONE_VENDORS.items())
    yield _table("PHONE_VENDORS", "Those whose GPUs are mostly in phones.", phones)
    yield "#define FIRST_WITH_MATRICES VK_MAKE_API_VERSION(0, {}, {}, {})".format(
        *adapter.FIRST_WITH_MATRICES
    )


def _rules() -> Iterator[str]:
    for rule in (rule for rule in rules.RULES if not rule.avoids):
        fields = {
            name: value for name, value in vars(rule).items() if value and name not in ("name", "reason")
        }
        members = ", ".join(f".{name} = {_literal(value)}" for name, value in fields.items())
        yield f"/* {rule.name} */\n{{{members}}}"


def _failure_tables() -> Iterator[str]:
    apple, windows, other = (_literal(vulkan.no_driver(system)) for system in ("darwin", "win32", "linux"))
    yield (
        f"#if defined(__APPLE__)\n#define NO_DRIVER {apple}\n#elif defined(_WIN32)\n"
        f"#define NO_DRIVER {windows}\n#else\n#define NO_DRIVER {other}\n#endif"
    )
    rows = (
        f"{{{result}, NO_DRIVER}}" if message == vulkan.NO_DRIVER else _row((result, message))
        for result, message in vulkan.FAILURES.items()
    )
    yield _table("FAILURES", "{VkResult, message}", rows)


def _structure_type(structure: str) -> str:
    """Its `sType`: that of `8BitStorageFeatures` is `TYPE(8BIT_STORAGE_FEATURES)`."""
    spaced = re.sub(r"^Vulkan(\d)(\d)", r"Vulkan_\1_\2", structure).replace("Features2", "Features_2")
    return f"TYPE({re.sub(r'(?<=[a-z0-9])(?!Bit)(?=[A-Z])', '_', spaced).upper()})"


def _api_version(version: features.Version) -> str:
    return "VK_API_VERSION_{}_{}".format(*version)


def _literal(value: int | str) -> str:
    return json.dumps(value) + ("LL" if isinstance(value, int) and value >= 1 << 31 else "")


def _row(values: Iterable[int | str]) -> str:
    return "{" + ", ".join(map(_literal, values)) + "}"


def _table(name: str, comment: str, rows: Iterable[str]) -> str:
    return _macro(name, comment, ",\n".join(rows).splitlines())


def _list(name: str, comment: str, names: Iterable[str]) -> str:
    """A macro that applies another to each name."""
    return _macro(f"{name}(X)", comment, textwrap.wrap(" ".join(f"X({item})" for item in names), 100))


def _macro(head: str, comment: str, lines: Iterable[str]) -> str:
    return f"/* {comment} */\n" + " \\\n    ".join([f"#define {head}", *lines])
