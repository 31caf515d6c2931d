"""Files that travel with a module into its artifact, such as a tokenizer."""

from collections.abc import Mapping

import numpy as np
from torch_mlir import ir

from pipeline_ir.attributes import ATTACHMENTS
from pipeline_ir.constants import borrow_array, read_attribute


def set_attachments(module: ir.Module, files: Mapping[str, bytes]) -> None:
    """As resources, which print at the end of the text and not on the module's first line."""
    with module.context, ir.Location.unknown():
        resources = {
            name: borrow_array(np.frombuffer(data, np.uint8), "file") for name, data in files.items()
        }
        ATTACHMENTS.set(module.operation, resources)


def read_attachments(module: ir.Module) -> dict[str, bytes]:
    files = ATTACHMENTS.get(module.operation) or {}
    return {name: read_attribute(resource).tobytes() for name, resource in files.items()}
