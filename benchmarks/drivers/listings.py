"""Reads each driver's assembly as a nest of loops. No-ops and hints to the scheduler are left out."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from benchmarks.drivers.chips import ANV, HONEYKRISP, NVK, PANVK, RADV, TURNIP, Driver

Label = str | int


@dataclass(frozen=True)
class Instruction:
    opcode: str
    # How many products one invocation gets from it. They only serve to tell the loops apart.
    products: float = 0
    jumps_to: Label | None = None
    falls_through: bool = True


@dataclass(frozen=True, eq=False)
class Loop:
    """A loop, or the whole shader. Its `own` instructions lie in no inner loop."""

    own: tuple[Instruction, ...]
    inner: tuple[Loop, ...] = ()

    @cached_property
    def instructions(self) -> tuple[Instruction, ...]:
        return self.own + tuple(instruction for loop in self.inner for instruction in loop.instructions)

    @cached_property
    def own_products(self) -> float:
        return sum(instruction.products for instruction in self.own)

    @property
    def products(self) -> float:
        return self.own_products + sum(loop.products for loop in self.inner)


Lines = Iterator[Instruction | Label]

_PRODUCTS = (
    (re.compile(r"v_dot4|idp|dp4a|IDPADD"), 4),
    (re.compile(r"v_pk_(fma|mul)|v_dot2|h(fma|mul)2|FMA\.v2f16"), 2),
    (re.compile(r"(v_(dual_)?|[fhi])?(fma|mad|mac|mul)|FMA|IMUL"), 1),
)
_RADV_HINTS = re.compile(r"s_(wait|delay_alu|clause|nop|code_end|inst_prefetch|set_inst_prefetch)")


def parse(driver: Driver, assembly: str, subgroup: int) -> Loop:
    code: list[Instruction] = []
    places: dict[Label, int] = {}
    for line in _READERS[driver](assembly, subgroup):
        if isinstance(line, Instruction):
            code.append(line)
        else:
            places[line] = len(code)
    if not code:
        raise ValueError(
            f"found no instruction in this assembly of the {driver.name} driver: {assembly[:200]}"
        )
    successors = [[here + 1] if instruction.falls_through else [] for here, instruction in enumerate(code)]
    for here, instruction in enumerate(code):
        if instruction.jumps_to in places:
            successors[here].append(places[instruction.jumps_to])
    return _nest(code, set(range(len(code))), _natural_loops([*successors, []]))


def _natural_loops(successors: Sequence[Sequence[int]]) -> list[set[int]]:
    """The order of the listing would not do: NVK puts a loop's exit before its body."""
    predecessors, latches = defaultdict(list), defaultdict(list)
    path, on_path, seen = [(0, iter(successors[0]))], {0}, {0}
    while path:
        here, remaining = path[-1]
        if (there := next(remaining, None)) is None:
            on_path.remove(path.pop()[0])
            continue
        predecessors[there].append(here)
        if there in on_path:
            latches[there].append(here)
        elif there not in seen:
            path.append((there, iter(successors[there])))
            on_path.add(there)
            seen.add(there)
    loops = []
    for header, pending in sorted(latches.items()):
        loops.append(body := {header})
        while pending:
            if (here := pending.pop()) not in body:
                body.add(here)
                pending += predecessors[here]
    return loops


def _nest(code: Sequence[Instruction], body: set[int], loops: Sequence[set[int]]) -> Loop:
    outermost = [loop for loop in loops if not any(loop < other for other in loops)]
    inner = (_nest(code, loop, [other for other in loops if other < loop]) for loop in outermost)
    return Loop(tuple(code[place] for place in sorted(body.difference(*outermost))), tuple(inner))


def _plain(opcode: str) -> Instruction:
    return Instruction(opcode, next((count for pattern, count in _PRODUCTS if pattern.match(opcode)), 0))


def _matrix(opcode: str, shape: re.Match[str], subgroup: int) -> Instruction:
    return Instruction(opcode, math.prod(map(int, shape.groups())) / subgroup)


def _radv(assembly: str, subgroup: int) -> Lines:
    last: list[Instruction] = []
    for line in assembly.splitlines():
        if label := re.match(r"(BB\d+):", line):
            yield label[1]
        elif repeat := re.match(r"\t\(then repeated (\d+)", line):
            yield from last * int(repeat[1])
        elif found := re.match(r"\t(\w+) *([^;]*?) *;", line):
            opcode, operands = re.sub(r"_e(32|64)", "", found[1]), found[2]
            if shape := re.match(r"v_wmma_\w+?_(\d+)x(\d+)x(\d+)", opcode):
                instruction = _matrix(opcode, shape, subgroup)
            elif "branch" in opcode:
                instruction = Instruction(opcode, jumps_to=operands, falls_through=opcode != "s_branch")
            else:
                # A dual instruction has a second opcode after `::`.
                halves = (opcode, *re.findall(r":: (\w+)", operands))
                products = sum(_plain(half).products for half in halves)
                instruction = Instruction(opcode, products, falls_through=opcode != "s_endpgm")
            yield from (last := [] if _RADV_HINTS.match(opcode) else [instruction])


def _nvk(assembly: str, subgroup: int) -> Lines:
    for line in assembly.splitlines():
        if label := re.match(r"block\S* \d+ (L\d+)", line):
            yield label[1]
        elif found := re.match(r"(@\S+)?(?:.* = )?(.*?)//", line):
            guard, (opcode, *operands) = found[1], found[2].split()
            if shape := re.match(r"[hi]mma\.m(\d+)n(\d+)k(\d+)", opcode):
                yield _matrix(opcode, shape, subgroup)
            elif opcode == "bra":
                yield Instruction(opcode, 0, operands[-1], bool(guard) or operands[0] != "pT")
            elif opcode != "nop":
                yield replace(_plain(opcode), falls_through=bool(guard) or opcode != "exit")


def _anv(assembly: str, subgroup: int) -> Lines:
    """Control flow is structured, so the jumps back are enough to find the loops."""
    for line in assembly.splitlines():
        if label := re.match(r"(L\d+):", line):
            yield label[1]
        elif (found := re.match(r"(?:\(\S+\))?\s+([a-z][\w.]*) +(?:\((\d+))?", line)) and found[
            1
        ] != "sync.nop":
            opcode, share = found[1], int(found[2] or subgroup) / subgroup
            if shape := re.match(r"dpas\.(\d+)x(\d+)", opcode):
                per_word = 2 if re.search(r":[hb]f", line) else 4
                yield Instruction(opcode, int(shape[1]) * int(shape[2]) * per_word * share)
            elif opcode == "while":
                yield Instruction(opcode, jumps_to=re.findall(r"L\d+", line)[0])
            elif message := re.search(r"send.*; (\S+)", line):
                yield Instruction(re.sub(r"\.(a32|a64|bti|bss).*", "", message[1]))
            else:
                yield Instruction(opcode, _plain(opcode).products * share)


def _turnip(assembly: str, subgroup: int) -> Lines:
    """`(rpt3)` issues an instruction four times."""
    for line in assembly.splitlines():
        if label := re.match(r"(l\d+):", line):
            yield label[1]
        elif (found := re.match(r"((?:\([\w=]+\) ?)*)([a-z][\w.]*)( |$)", line)) and found[2] != "nop":
            target, repeat = re.search(r"#(l\d+)", line), re.search(r"rpt(\d)", found[1])
            jumps = Instruction(found[2], 0, target[1], found[2] != "jump") if target else None
            yield from [jumps or _plain(found[2])] * (1 + int(repeat[1]) if repeat else 1)


def _panvk(assembly: str, subgroup: int) -> Lines:
    """A branch's offset is in instructions, from the next one. It always branches on `.eq` of zero."""
    lines = re.finditer(r"^   ([A-Z]\w*(?:\.(?:v\d)?[fisu]\d+)?)(.*)", assembly, re.MULTILINE)
    for number, found in enumerate(lines, 1):
        yield number
        if offset := re.search(r"offset:(-?\d+)", found[2] if found[1] == "BRANCHZ" else ""):
            is_certain = re.match(r"\.eq\S* 0x0,", found[2])
            yield Instruction(found[1], 0, number + 1 + int(offset[1]), not is_certain)
        else:
            yield _plain(found[1])


def _honeykrisp(assembly: str, subgroup: int) -> Lines:
    """It prints the preamble and its helper shaders too, each from address 0. The longest is the kernel."""
    programs = (
        re.findall(r"^ *([0-9a-f]+): \w+\s+(\S+)(.*)", text, re.MULTILINE)
        for text in re.split(r"\n(?= +0: )", assembly)
    )
    for address, opcode, operands in max(programs, key=len):
        yield (here := int(address, 16))
        yield Instruction(opcode, jumps_to=here + int(operands)) if opcode == "jmp_any" else _plain(opcode)


_READERS: dict[Driver, Callable[[str, int], Lines]] = {
    RADV: _radv,
    NVK: _nvk,
    ANV: _anv,
    TURNIP: _turnip,
    PANVK: _panvk,
    HONEYKRISP: _honeykrisp,
}
