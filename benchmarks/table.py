"""A benchmark's results, which print as Markdown and save as JSON."""

from dataclasses import dataclass, field

Row = dict[str, str | int | float | None]


@dataclass
class Table:
    title: str
    rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Whether one of our own runs failed or gave a wrong result.
    failed: bool = False

    def markdown(self) -> str:
        columns = list(dict.fromkeys(name for row in self.rows for name in row))
        cells = [columns, *([_format(row.get(name)) for name in columns] for row in self.rows)]
        widths = [max(len(line[column]) for line in cells) for column in range(len(columns))]
        cells.insert(1, ["-" * width for width in widths])
        lines = ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in cells]
        notes = [f"- {note}" for note in self.notes]
        return "\n".join([f"### {self.title}", "", *lines, "", *notes]).rstrip()


def ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None


def _format(value: str | int | float | None) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if value is None else value
