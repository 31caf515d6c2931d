"""The table of the torch dialect's checked ops, as it follows from the outcomes of the `.mlir` sweep."""

from collections import defaultdict

from pipeline_ir.dtypes import type_name
from torch_sweep.cases import AS_WRITTEN, FAULTS, REFUSED, RIGHT

# These let values through that PyTorch rejects, and no sample has such values.
_TOO_LENIENT = ("aten.one_hot?",)
# Wrong for weights that are not finite. The case that shows it holds other ops too, which are not to blame.
_KNOWN_WRONG = ":transposed"


def checked_pairs(records):
    """Those of right results, less those of torch-mlir's lowerings that may be behind a fault."""
    checked = {tuple(pair) for x in records if x["outcome"] in (RIGHT, AS_WRITTEN) for pair in x["pairs"]}
    checked -= {pair for pair in checked if _KNOWN_WRONG in pair[0]}
    # An op that fails alone explains the failures of the programs that hold it.
    for record in sorted((x for x in records if x["outcome"] in FAULTS), key=lambda x: len(suspects(x))):
        is_alone = len({row for row, _ in suspects(record)}) == 1
        if is_alone or checked.issuperset(map(tuple, record["pairs"])):
            checked -= {pair for pair in checked if any(_shares_fault(pair, x) for x in suspects(record))}
    return {pair for pair in checked if pair[0] not in _TOO_LENIENT}


def suspects(record):
    """A row of torch-mlir's has the op's whole name."""
    foreign = [(row, element) for row, element in record["pairs"] if "." in row]
    own_type = record["type"] != "mixed" and type_name(record["type"])
    return [(row, element) for row, element in foreign if element.lstrip("su") == own_type] or foreign


def _shares_fault(pair, suspect):
    """Options get most of their samples in f32 and at fixed sizes, so a fault there counts for the others."""
    forms = (pair[0], pair[0].rstrip("?."), pair[0].partition(":")[0])
    return suspect[0] in forms and suspect[1] in (pair[1], "f32")


def with_gate(records, checked):
    """The outcomes once every other pair is refused."""
    return [x if checked.issuperset(map(tuple, x["pairs"])) else x | {"outcome": REFUSED} for x in records]


def table_text(pairs):
    elements = defaultdict(list)
    for row, element in sorted(pairs):
        elements[row].append(element)
    return "".join(f"{row:44} {' '.join(found)}\n" for row, found in elements.items())
