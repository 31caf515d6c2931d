"""Chat templates. One comes with a model's file, so it runs in Jinja's sandbox."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from pipeline_errors import InputError, ModelError

Message = Mapping[str, Any]
# What Jinja lets through from a template's own expressions.
_FAULTS = (TemplateError, ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


class _GenerationTag(Extension):
    """`{% generation %}` marks the replies for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class ChatTemplate:
    """Has the settings and the functions that transformers gives a template."""

    def __init__(self, source: str, texts: Mapping[str, str]) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        names = {**texts, "raise_exception": _refuse, "strftime_now": _now, "tools": None, "documents": None}
        try:
            self._template = environment.from_string(source, names)
        except _FAULTS as error:
            raise ModelError(f"the model's chat template is not valid: {error}") from None

    def render(self, messages: Sequence[Message]) -> str:
        """The conversation, up to where the assistant's next reply starts."""
        try:
            return self._template.render(messages=messages, add_generation_prompt=True)
        except _FAULTS as error:
            raise ModelError(f"the model's chat template failed: {error}") from None


def _refuse(reason: str) -> NoReturn:
    raise InputError(f"the model's chat template refuses these messages: {reason}")


def _now(layout: str) -> str:
    return datetime.now().strftime(layout)


def _to_json(value: object, ensure_ascii: bool = False, **layout: Any) -> str:
    """Jinja's own escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)
