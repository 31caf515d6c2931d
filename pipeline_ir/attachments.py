"""Files that travel with a module into its artifact, such as a tokenizer."""

from collections.abc import Mapping

import numpy as np
from torch_mlir import ir

from pipeline_ir.constants import borrow_array, read_attribute

ATTACHMENTS = "pipeline.attachments"


def set_attachments(module: ir.Module, files: Mapping[str, bytes]) -> None:
    """As resources, which print at the end of the text and not on the module's first line."""
    with module.context, ir.Location.unknown():
        module.operation.attributes[ATTACHMENTS] = ir.DictAttr.get(
            {
                name: borrow_array(np.frombuffer(contents, np.uint8), "file")
                for name, contents in files.items()
            }
        )


def read_attachments(module: ir.Module) -> dict[str, bytes]:
    files = module.operation.attributes.get(ATTACHMENTS, ())
    return {file.name: read_attribute(file.attr).tobytes() for file in files}
