"""Which layer of a quantized model is which of the float one."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pipeline._tools.compare.sites import Site
from pipeline_ir.locations import describe_location
from pipeline_ir.values import size_of

# Weights of 2 bits are still more alike than this.
_ALIKE = 0.5


class Match(NamedTuple):
    original: Site
    quantized: Site


def match_sites(originals: Sequence[Site], others: Sequence[Site]) -> list[Match]:
    """By their names, then by their weights, and then by their places. In the order of `originals`.

    Weights that were ruined are like no others, and those are the ones that a comparison must find.
    """
    likeness = {
        Match(original, other): original.weights.likeness(other.weights)
        for original in originals
        for other in others
        if original.weights.fit(other.weights) and size_of(original.end.value) == size_of(other.end.value)
    }
    # Equal weights pair up in order.
    alike = sorted(
        (pair for pair in likeness if likeness[pair] > _ALIKE), key=lambda x: -round(likeness[x], 3)
    )
    names = {site: _name(site) for site in (*originals, *others)}
    named = _unrivalled([pair for pair in likeness if _extends(names[pair.quantized], names[pair.original])])
    matches: list[Match] = []
    # Exporters make up names, such as MatMul_3, which may agree by chance.
    if 2 * sum(likeness[pair] > _ALIKE for pair in named) >= len(named):
        _add_each(matches, named)
    _add_each(matches, alike)
    if matches or len(originals) == len(others) == 1:
        while _add_each(matches, _unrivalled([pair for pair in likeness if _is_consistent(pair, matches)])):
            pass
    return sorted(matches, key=lambda pair: pair.original.number)


def _add_each(matches: list[Match], candidates: Iterable[Match]) -> bool:
    """Returns whether any was added."""
    before = len(matches)
    for pair in candidates:
        if _is_consistent(pair, matches):
            matches.append(pair)
    return len(matches) > before


def _is_consistent(pair: Match, matches: Sequence[Match]) -> bool:
    """Whether both are free, and come before and after the same matched layers."""
    ours, theirs = pair
    return all(
        ours is not original
        and theirs is not quantized
        and ours.follows(original) == theirs.follows(quantized)
        and original.follows(ours) == quantized.follows(theirs)
        for original, quantized in matches
    )


def _unrivalled(candidates: Sequence[Match]) -> list[Match]:
    """Those that share no site with another that has as many of the candidates' sites before it."""
    sites = [{pair[side] for pair in candidates} for side in range(2)]
    depths = {site: sum(map(site.follows, own)) for own in sites for site in own}
    counts = Counter(site for pair in candidates for site in pair)
    level = [pair for pair in candidates if depths[pair.original] == depths[pair.quantized]]
    level_counts = Counter(site for pair in level for site in pair)
    alone = [pair for pair in candidates if all(counts[site] == 1 for site in pair)]
    return alone + [pair for pair in level if all(level_counts[site] == 1 for site in pair)]


def _name(site: Site) -> str:
    """Of the node or the submodule, without its place in the source."""
    return re.sub(r".* \((.*)\)", r"\1", describe_location(site.use.op.op.location))


def _extends(name: str, original: str) -> bool:
    """Quantizers add suffixes, such as `_quant`."""
    return re.fullmatch(rf"{re.escape(original)}(_[A-Za-z].*)?", name) is not None
