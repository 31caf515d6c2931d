"""transformers' failures as our errors."""

from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError

from pipeline._frontends.pytorch.errors import reported_as
from pipeline_errors import ModelError, UsageError


@contextmanager
def reading(what: str) -> Iterator[None]:
    with reported_as(ModelError, f"cannot read {what}"):
        try:
            yield
        except ImportError as error:
            # transformers says over several lines what to install.
            raise UsageError(f"cannot read {what}: {_on_one_line(error)}") from None
        except (OSError, SafetensorError, StrictDataclassError) as error:
            raise ModelError(f"cannot read {what}: {_on_one_line(error)}") from None


def _on_one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:400]
