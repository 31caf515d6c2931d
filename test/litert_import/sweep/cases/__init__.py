"""The generators of cases. Every module here is imported, and so registers its own."""

import importlib
import pkgutil

from litert_import.sweep.draw import GENERATORS

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["GENERATORS"]
