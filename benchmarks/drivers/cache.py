"""Where results are kept between runs. Each file's name has a digest of all that it depends on."""

import hashlib
from functools import cache
from pathlib import Path

from benchmarks.drivers.mesa import HOME, ROOT


def cached_path(folder: str, name: str, suffix: str, *inputs: object) -> Path:
    (HOME / "cache" / folder).mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
    return HOME / "cache" / folder / f"{name}-{digest}{suffix}"


@cache
def sources_digest(*folders: str) -> str:
    files = sorted(file for folder in folders for file in (ROOT / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
