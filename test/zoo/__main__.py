"""Writes .pt2 files with their inputs and answers: PYTHONPATH=test python -m zoo FOLDER [NAME ...]"""

import argparse
from pathlib import Path

import zoo

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(zoo.MODELS))
options = parser.parse_args()
if unknown := [name for name in options.names if name not in zoo.MODELS]:
    parser.error(f"no such model: {', '.join(unknown)}")
options.folder.mkdir(parents=True, exist_ok=True)
for name in options.names or zoo.MODELS:
    print(zoo.build(name).save(options.folder))
