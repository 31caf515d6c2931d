"""Compares LiteRT's builtin ops with LiteRT on seeded random cases, and fails if any is wrong."""

import argparse
import re
import sys
import time
from collections import Counter, defaultdict

from ai_edge_litert.schema_py_generated import BuiltinOperator

from litert_import import graphs
from litert_import.sweep.cases import GENERATORS
from litert_import.sweep.judge import Case, Verdict, expected_results, judged
from torch_sweep.isolation import one_by_one

_CASES_IN_A_MODEL = 4
# From the best to the worst.
_ORDER = [Verdict.INVALID, Verdict.RIGHT, Verdict.REFUSED, Verdict.WRONG]


def _arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pattern", nargs="?", default="", help="a regular expression for 'OP module.generator'"
    )
    parser.add_argument("--count", type=int, default=8, help="cases of each op and generator")
    parser.add_argument("--first", type=int, default=0, help="the first seed. Every fourth has ranges")
    parser.add_argument(
        "--device", nargs="+", choices=["reference", "vulkan"], default=["reference", "vulkan"]
    )
    parser.add_argument("--verbose", action="store_true", help="also say why LiteRT refuses a case")
    return parser.parse_args()


def _label(generator):
    return f"{generator.op} {generator.build.__module__.rpartition('.')[2]}.{generator.build.__name__}"


def _has_kernel(op):
    graph = graphs.Graph()
    try:
        graphs.interpreter(
            graph.model(graph.op(op, graph.input(graphs.floats(1)), version=1 + (op == "BROADCAST_TO")))
        )
    except ValueError as error:
        return "Didn't find op" not in str(error)
    return True


def _report_share(counts):
    names = [name for name in vars(BuiltinOperator) if name.isupper() and name not in ("CUSTOM", "DELEGATE")]
    have_kernels = one_by_one(_has_kernel, names, lambda _: True)
    runnable = [name for name, has_kernel in zip(names, have_kernels, strict=True) if has_kernel]
    missing = [name for name in runnable if not counts[name][Verdict.RIGHT]]
    running = len(runnable) - len(missing)
    print(f"Of the {len(runnable)} builtins that LiteRT runs, {running} run: {running / len(runnable):.0%}.")
    print(f"No case is right for: {', '.join(missing)}")


def main():
    given, counts = _arguments(), defaultdict(Counter)
    chosen = [generator for generator in GENERATORS if re.search(given.pattern, _label(generator))]
    cases = [Case(generator, given.first + n) for generator in chosen for n in range(given.count)]
    expected = expected_results(cases)
    for start in range(0, len(cases), _CASES_IN_A_MODEL):
        batch = {case: expected[case] for case in cases[start : start + _CASES_IN_A_MODEL]}
        on_devices = {device: judged(batch, device) for device in given.device}
        for case in batch:
            device = max(given.device, key=lambda device: _ORDER.index(on_devices[device][case].verdict))
            verdict, detail = on_devices[device][case]
            counts[case.generator.op][verdict] += 1
            if verdict != Verdict.RIGHT and (given.verbose or verdict != Verdict.INVALID):
                print(f"{case}, on {device}: {verdict.value}: {detail}", flush=True)
    total = sum(counts.values(), Counter())
    print(f"\n{'':32}" + "".join(f"{verdict.value:>16}" for verdict in Verdict))
    for op, own in [*sorted(counts.items()), ("All", total)]:
        print(f"{op:32}" + "".join(f"{own[verdict]:16}" for verdict in Verdict))
    if not given.pattern:
        _report_share(counts)
    print(f"It took {time.process_time():.0f} s of CPU time.")
    return 1 if total[Verdict.WRONG] else 0


if __name__ == "__main__":
    sys.exit(main())
