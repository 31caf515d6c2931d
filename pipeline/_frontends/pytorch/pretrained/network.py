"""A transformers model as a function from named tensors to named tensors."""

from collections.abc import Iterable

import torch
from torch import Tensor
from transformers import PreTrainedModel

from pipeline._frontends.common.encoder_decoder import MASK
from pipeline._frontends.pytorch.pretrained.config import needs_decoder_inputs
from pipeline._frontends.pytorch.pretrained.sentences import EMBEDDING, SentenceHead
from pipeline._frontends.pytorch.wrapper import Wrapper, taking

POOLER_OUTPUT = "pooler_output"
_STATES = "last_hidden_state"


class Network(Wrapper):
    """Of an encoder-decoder, it runs only the encoder."""

    def __init__(self, model: PreTrainedModel, names: Iterable[str], head: SentenceHead | None) -> None:
        super().__init__(model)
        self.sentence_head = head
        self.left_out = {POOLER_OUTPUT} if head else set()
        self._is_encoder = needs_decoder_inputs(type(model))
        # An encoder is published with the head that it was first trained with, but is used for its states.
        self._adds_states = type(model).__name__.endswith("ForMaskedLM")
        self.forward = taking(names, self._call)

    def _call(self, **inputs: Tensor) -> dict[str, Tensor]:
        model = self.wrapped.get_encoder() if self._is_encoder else self.wrapped
        extra = {"output_hidden_states": True} if self._adds_states else {}
        returned = model(**inputs, **extra)
        outputs = {
            name: x for name, x in returned.items() if torch.is_tensor(x) and name not in self.left_out
        }
        if self._adds_states:
            outputs[_STATES] = returned.hidden_states[-1]
        if self.sentence_head:
            states = outputs[_STATES]
            mask = inputs[MASK] if MASK in inputs else torch.ones_like(states[..., 0])
            outputs[EMBEDDING] = self.sentence_head(states, mask)
        return outputs
