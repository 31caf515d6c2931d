"""A table of an artifact's kernels on one chip."""

from collections import Counter
from collections.abc import Sequence

from benchmarks.drivers.kernels import Kernel
from benchmarks.table import Row, Table

_LONGEST_PROBLEM, _OPCODES_SHOWN = 72, 12


def survey(title: str, kernels: Sequence[Kernel], *, with_opcodes: bool) -> Table:
    table = Table(title, [_row(kernel, with_opcodes) for kernel in kernels])
    table.notes = faults(kernels)
    table.failed = bool(table.notes)
    return table


def faults(kernels: Sequence[Kernel]) -> list[str]:
    return [f"{kernel.step.problem}: {kernel.fault}" for kernel in kernels if kernel.fault]


def _row(kernel: Kernel, with_opcodes: bool) -> Row:
    step, report = kernel.step, kernel.report
    row: Row = {"dispatch": step.dispatch.name, "kernel": _shortened(step.problem)}
    if report.rejection:
        return row
    row |= {
        "hot loop": len(kernel.hot),
        "for a product": kernel.per_product,
        "MB read": kernel.count.bytes_read / 1e6 if step.dispatch.flops and kernel.count else None,
        "subgroup": report.subgroup,
        "registers": report.registers,
        "occupancy": report.occupancy,
        "spills": report.spills,
    }
    if with_opcodes:
        common = Counter(instruction.opcode for instruction in kernel.hot).most_common(_OPCODES_SHOWN)
        row["opcodes"] = ", ".join(f"{count} {opcode}" for opcode, count in common)
    return row


def _shortened(problem: str) -> str:
    """Its end tells a dispatch's variants apart."""
    half = _LONGEST_PROBLEM // 2
    return problem if len(problem) <= _LONGEST_PROBLEM else f"{problem[:half]}…{problem[1 - half :]}"
