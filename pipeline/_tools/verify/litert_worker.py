"""A script that answers pickled requests with LiteRT's interpreter. Its kernels may abort the process."""

import os
import pickle
import sys
from collections.abc import Sequence
from typing import Any

from ai_edge_litert.interpreter import Interpreter, OpResolverType


def _run(model: bytes, resolver: str, calls: Sequence[tuple[str | None, dict[Any, Any]]]) -> dict[Any, Any]:
    """The outputs of the last call. With a signature's key, tensors go by name, and otherwise by number."""
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=OpResolverType[resolver])
    for key, inputs in calls:
        outputs = (
            _run_main(interpreter, inputs) if key is None else interpreter.get_signature_runner(key)(**inputs)
        )
    return outputs


def _run_main(interpreter: Any, inputs: dict[int, Any]) -> dict[int, Any]:
    for index, array in inputs.items():
        interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()
    for index, array in inputs.items():
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    return {port["index"]: interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()}


if __name__ == "__main__":
    # Kernels print too.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while True:
        try:
            pickle.dump(_run(*pickle.load(sys.stdin.buffer)), answers)
        except EOFError:
            break
        except (RuntimeError, ValueError) as error:
            pickle.dump(str(error).strip().partition("\n")[0], answers)
        answers.flush()
