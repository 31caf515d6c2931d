import os
from pathlib import Path

import lit.formats

config = config  # noqa: F821  lit provides it
config.name, config.suffixes = "plugin", [".mlir"]
config.test_format = lit.formats.ShTest()
config.test_exec_root = str(Path("build/plugin").resolve())
config.environment.update(os.environ)
