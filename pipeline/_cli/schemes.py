"""What a command says of the schemes that a model's layers got."""

from typing import TYPE_CHECKING, Any, TextIO

from pipeline._cli.output import print_table, say
from pipeline._units import format_bytes, format_count

if TYPE_CHECKING:
    from pipeline._driver.quantizing.summary import Summary


def schemes_report(summary: "Summary") -> dict[str, Any]:
    report: dict[str, Any] = {"schemes": summary.shares}
    if held_out := summary.held_out:
        outputs = [
            {"entry": x.entry, "name": x.name, "error": x.error} for x in held_out.outputs if x.is_float
        ]
        report["held_out"] = vars(held_out) | {"outputs": outputs}
    return report


def print_schemes(summary: "Summary", file: TextIO) -> None:
    rows = [(share.scheme, f"{share.layers:,}", format_bytes(share.bytes)) for share in summary.shares]
    if rows:
        print_table(["Scheme", ">Layers", ">Weights"], rows, file)
    if held_out := summary.held_out:
        samples = format_count(held_out.samples, "held-out sample")
        say(f"On {samples}, for --max-error {held_out.max_error:g}:", file)
        has_one_entry = len({output.entry for output in held_out.outputs}) == 1
        for output in held_out.outputs:
            name = output.name if has_one_entry else f"{output.entry}/{output.name}"
            if output.is_float:
                say(f"  {name} has a relative error of {output.error:.3g}", file)
            else:
                say(f"  {name} differs in {output.error:.1%} of its elements", file)
