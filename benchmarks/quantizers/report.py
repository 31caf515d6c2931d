"""Each of our results beside the peers' at the same size, with each goal marked as met or missed."""

from collections.abc import Iterable, Mapping

from benchmarks.linear import OURS
from benchmarks.quantizers.results import PEERS, PLAIN, SCHEMES, TIMED, Result, Results, bounded
from benchmarks.table import Row, Table

MOST_SIZE = {"int8": 0.3, "int4": 0.2}
LEAST_COSINE = 0.99
# A size, or a time, that is up to so many times another counts as the same.
_SAME_SIZE, _SAME_TIME = 1.02, 1.03


def best_at(size: float, results: Iterable[Result]) -> Result | None:
    """The one with the least error at that size or less. If all are larger, at the size of the smallest."""
    results = list(results)
    if not any(result.size <= size * _SAME_SIZE for result in results):
        size = min((result.size for result in results), default=size)
    fitting = (result for result in results if result.size <= size * _SAME_SIZE)
    return min(fitting, key=lambda result: result.error, default=None)


def better_peer(own: Result, results: Results) -> Result | None:
    return best_at(own.size, (result for peer in PEERS for result in results.of(peer, own.scheme).values()))


def report(models: Mapping[str, Results]) -> Table:
    table = Table("Quantizers: relative error against the float model, at a share of its size")
    for name, results in models.items():
        for scheme in SCHEMES:
            ours = results.of(OURS, scheme)
            if PLAIN in ours:
                table.rows.append({"model": name, "scheme": scheme} | _row(ours[PLAIN], results))
                table.notes += _notes(name, ours[PLAIN], ours.get(TIMED), results)
    return table


def _row(own: Result, results: Results) -> Row:
    row: Row = {OURS: _cell(own)}
    for peer in PEERS:
        best = best_at(own.size, results.of(peer, own.scheme).values())
        row[peer] = best and _cell(best) + (", larger" if best.size > own.size * _SAME_SIZE else "")
    row["size"] = _verdict(own.file <= MOST_SIZE[own.scheme]) if own.scheme in MOST_SIZE else None
    if rival := better_peer(own, results):
        row["error"] = _verdict(own.error <= rival.error)
        if searched := results.of(OURS, own.scheme).get(bounded(rival.error)):
            row["--max-error"] = _cell(searched) + (", over" if searched.error > rival.error else "")
            is_partly = searched.size < rival.size <= searched.file
            row["smaller"] = "without shaders" if is_partly else _verdict(searched.file < rival.size)
    return row


def _notes(name: str, own: Result, timed: Result | None, results: Results) -> Iterable[str]:
    if own.scheme == "w8a8-static" and own.cosine is not None:
        rival = better_peer(own, results)
        yield (
            f"Static w8a8 {name}'s least cosine with the float embeddings is {own.cosine:.4f}: "
            f"{_verdict(own.cosine >= LEAST_COSINE)}."
            + (f" The better peer's is {rival.cosine:.4f}." if rival else "")
        )
    if timed and timed.time_ratio:
        yield (
            f"Static w8a8 {name} has {timed.float_tensors} float tensors between its first and last layers: "
            f"{_verdict(not timed.float_tensors)}. It takes {timed.time_ratio:.2f}× the PT2E one's time: "
            f"{_verdict(timed.time_ratio <= _SAME_TIME)}."
        )


def _cell(result: Result) -> str:
    return f"{result.error:#.3g} at {result.size:.3f}" + (f" ({result.file:.3f})" if result.file else "")


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "missed"
