"""One offline page about an artifact. It has no script, and loads nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pipeline._artifact.manifest import EntryPoint, Manifest, Rewrite
from pipeline._runtime.dispatch_times import DispatchTime
from pipeline._tools.report.graph import draw_graph
from pipeline._tools.report.markup import Content, Markup, document, facts, table, tag
from pipeline._tools.report.memory import draw_memory
from pipeline._tools.report.summary import memory_bytes
from pipeline._units import format_bytes, format_count, format_seconds

_SLOWEST_SHOWN = 10
# A pass with more remarks than this starts folded.
_REMARKS_SHOWN = 12


@dataclass(frozen=True)
class Times:
    device: str
    # By entry point, those that ran.
    dispatches: Mapping[str, Sequence[DispatchTime]]


def render_page(title: str, manifest: Manifest, times: Times | None) -> str:
    entries = {f"entry{number}": entry for number, entry in enumerate(manifest.entry_points)}
    links = [tag("a", "Rewrites", href="#rewrites")]
    for anchor, entry in entries.items():
        parts = ("Times", "Memory", "Graph")
        links += [
            tag("strong", entry.name),
            *(tag("a", part, href=f"#{anchor}-{part.lower()}") for part in parts),
        ]
    return document(
        title,
        tag("nav", links),
        tag("h1", title),
        _facts(manifest),
        tag("h2", "Rewrites", id="rewrites"),
        _rewrites(manifest.rewrites),
        (_entry_point(manifest, entry, times, anchor) for anchor, entry in entries.items()),
    )


def _facts(manifest: Manifest) -> Markup:
    summary = {
        "Target": manifest.target,
        "Dispatches": f"{sum(len(entry.dispatches) for entry in manifest.entry_points):,}",
        "Kernels": f"{len(manifest.kernels):,}",
        **dict(
            zip(
                ("Weights", "Arena", "State"), map(format_bytes, memory_bytes(manifest).values()), strict=True
            )
        ),
    }
    return facts(summary)


def _rewrites(rewrites: Sequence[Rewrite]) -> Iterator[Content]:
    if not rewrites:
        yield tag("p", "No rewrite applies to this model.", class_="muted")
    for name in dict.fromkeys(rewrite.pass_name for rewrite in rewrites):
        own = [rewrite for rewrite in rewrites if rewrite.pass_name == name]
        fired = sum(rewrite.fired for rewrite in own)
        yield tag(
            "details",
            tag("summary", tag("strong", name), f": {fired:,} fired, {len(own) - fired:,} declined"),
            table(["Outcome", "Pattern", "What it did, or why not", "Source"], map(_remark, own)),
            open="" if len(own) <= _REMARKS_SHOWN else None,
        )


def _remark(rewrite: Rewrite) -> list[Content]:
    outcome = (
        tag("span", "fired", class_="fired") if rewrite.fired else tag("span", "declined", class_="muted")
    )
    return [outcome, rewrite.pattern, rewrite.message, tag("span", rewrite.source, class_="muted")]


def _entry_point(
    manifest: Manifest, entry: EntryPoint, times: Times | None, anchor: str
) -> Iterator[Content]:
    ran = times.dispatches[entry.name] if times else ()
    legend = tag("p", tag("span", "float", class_="key float"), tag("span", "integer", class_="key integer"))
    yield tag("h2", f"{entry.name}: {format_count(len(entry.dispatches), 'dispatch')}")
    yield tag("h3", "Kernel times", id=f"{anchor}-times")
    if times and ran:
        total = sum(timed.seconds for timed in ran)
        yield tag("p", f"{format_seconds(total)} in all on {times.device}, with each dispatch run alone.")
        yield tag("div", _by_kind(manifest, ran, total), _slowest(ran, anchor), class_="pair")
    else:
        yield tag("p", "Not measured.", class_="muted")
    yield [tag("h3", "Memory plan", id=f"{anchor}-memory"), legend, draw_memory(manifest, entry, anchor)]
    yield [
        tag("h3", "Dispatch graph", id=f"{anchor}-graph"),
        legend,
        draw_graph(manifest, entry, ran, anchor),
    ]


def _by_kind(manifest: Manifest, ran: Sequence[DispatchTime], total: float) -> Markup:
    runs: Counter[str] = Counter()
    totals: defaultdict[str, float] = defaultdict(float)
    for timed in ran:
        kind = manifest.kernels[timed.dispatch.kernel].kind
        runs[kind] += timed.runs
        totals[kind] += timed.seconds
    return table(
        ["Kernel", ">Runs", ">Time", ">Share"],
        (
            [kind, f"{runs[kind]:,}", format_seconds(seconds), f"{seconds / total:.1%}"]
            for kind, seconds in sorted(totals.items(), key=lambda item: -item[1])
        ),
    )


def _slowest(ran: Sequence[DispatchTime], anchor: str) -> Markup:
    def row(timed: DispatchTime) -> list[Content]:
        return [
            tag("a", timed.dispatch.name, href=f"#{anchor}-{timed.position}"),
            timed.dispatch.description,
            f"{timed.runs:,}",
            format_seconds(timed.seconds),
            f"{timed.gflops:.2f}",
            f"{timed.gbytes_per_second:.2f}",
        ]

    slowest = sorted(ran, key=lambda timed: -timed.seconds)[:_SLOWEST_SHOWN]
    return table(["Slowest", "Work", ">Runs", ">Time", ">GFLOP/s", ">GB/s"], map(row, slowest))
