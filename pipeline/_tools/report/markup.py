"""HTML in which a string is always text, whatever it holds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from importlib.resources import files


@dataclass(frozen=True)
class Markup:
    html: str


Content = Markup | str | Iterable["Content"]
_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)


def tag(name: str, *children: Content, **attributes: object) -> Markup:
    """An element. In an attribute's name, write `_` for `-`, and `class_` for `class`."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(_plain(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{pairs}>{_render(children)}</{name}>")


def document(title: str, *body: Content) -> str:
    """A whole page, which can run no script and load nothing."""
    style = Markup(files(__package__).joinpath("page.css").read_text("utf-8"))
    head = tag("head", _HEAD, tag("title", title), tag("style", style))
    return "<!doctype html>" + tag("html", head, tag("body", *body), lang="en").html


def facts(values: Mapping[str, str]) -> Markup:
    return tag("dl", (tag("div", tag("dt", name), tag("dd", value)) for name, value in values.items()))


def table(header: Sequence[str], rows: Iterable[Sequence[Content]]) -> Markup:
    """A heading that starts with > aligns its column to the right."""
    classes = ["number" if name.startswith(">") else None for name in header]

    def row(cell: str, contents: Iterable[Content]) -> Markup:
        return tag(
            "tr", (tag(cell, content, class_=kind) for content, kind in zip(contents, classes, strict=True))
        )

    headings = row("th", (name.removeprefix(">") for name in header))
    return tag("table", tag("thead", headings), tag("tbody", (row("td", cells) for cells in rows)))


def _plain(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _render(content: Content) -> str:
    if isinstance(content, Markup):
        return content.html
    if isinstance(content, str):
        return escape(content)
    return "".join(map(_render, content))
