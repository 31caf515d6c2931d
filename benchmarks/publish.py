"""Puts a run's tables and chart into docs/performance.md: python -m benchmarks.publish RESULTS.json"""

import json
import sys
from pathlib import Path
from xml.etree import ElementTree

from benchmarks.chart import draw
from benchmarks.table import Table
from pipeline._artifact.atomic import replacing

_CHART = "linear.svg"


def publish(results_path: Path, page: Path) -> None:
    """The quantizers' table has a place of its own, so a run may hold it alone, or lack it."""
    results = json.loads(results_path.read_bytes())
    machine, statistic = results.pop("machine"), results.pop("statistic")
    tables = {name: Table(**table) for name, table in results.items()}
    if ("linear" not in tables and set(tables) != {"quantizers"}) or any(t.failed for t in tables.values()):
        sys.exit(f"error: {results_path} lacks the linear benchmark, or holds a failed run")
    text, heading = page.read_text("utf-8"), f"Measured on {machine}. Statistic: {statistic}."
    if quantizers := tables.pop("quantizers", None):
        text = _between("benchmarks.publish quantizers", text, heading, quantizers.markdown())
    if tables:
        chart = f"![The linear's speed beside its peers']({_CHART})"
        text = _between("benchmarks.publish", text, heading, chart, *map(Table.markdown, tables.values()))
        with replacing(page.with_name(_CHART)) as file:
            ElementTree.ElementTree(draw(tables["linear"].rows)).write(file, "utf-8")
    with replacing(page) as file:
        file.write(text.encode())


def _between(marker: str, text: str, *paragraphs: str) -> str:
    start, end = f"<!-- {marker}: start -->", f"<!-- {marker}: end -->"
    before, rest = text.split(start)
    return "\n\n".join([before + start, *paragraphs, end + rest.split(end)[1]])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    publish(Path(sys.argv[1]), Path(__file__).resolve().parents[1] / "docs/performance.md")
