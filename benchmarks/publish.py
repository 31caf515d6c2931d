"""Puts a run's tables and chart into docs/performance.md: python -m benchmarks.publish RESULTS.json"""

import json
import sys
from pathlib import Path
from xml.etree import ElementTree

from benchmarks.chart import draw
from benchmarks.table import Table
from pipeline._artifact.atomic import replacing

_START, _END = "<!-- benchmarks.publish: start -->", "<!-- benchmarks.publish: end -->"
_CHART = "linear.svg"


def publish(results_path: Path, page: Path) -> None:
    results = json.loads(results_path.read_bytes())
    machine, statistic = results.pop("machine"), results.pop("statistic")
    tables = [Table(**table) for table in results.values()]
    if "linear" not in results or any(table.failed for table in tables):
        sys.exit(f"error: {results_path} lacks the linear benchmark, or holds a failed run")
    parts = [
        f"Measured on {machine}. Statistic: {statistic}.",
        f"![The linear's speed beside its peers']({_CHART})",
        *(table.markdown() for table in tables),
    ]
    before, rest = page.read_text("utf-8").split(_START)
    text = "\n\n".join([before + _START, *parts, _END + rest.split(_END)[1]])
    with replacing(page.with_name(_CHART)) as chart, replacing(page) as file:
        ElementTree.ElementTree(draw(results["linear"]["rows"])).write(chart, "utf-8")
        file.write(text.encode())


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    publish(Path(sys.argv[1]), Path(__file__).resolve().parents[1] / "docs/performance.md")
