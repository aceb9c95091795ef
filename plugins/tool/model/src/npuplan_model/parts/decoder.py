"""A decoder-only model: the embedding, the layers and the head."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

from npuplan.planning import Operand
from npuplan_model.config import ModelConfig
from npuplan_model.deployment import Deployment
from npuplan_model.parts.linear import add_norm, float_product
from npuplan_model.step import ONE_TOKEN, Batch, Step, ceil_div, view

MAX_LAYERS = 1024  # our own limit; the deepest published models have about 130
_VOCABULARY_MULTIPLE = 64  # rows; vLLM pads the embedding and the head to this
# Kinds of rope scaling whose `max_position_embeddings` is already the extended length.
_SCALED_IN_CONFIG = ("default", "llama3", "longrope", "su")


class Block(Protocol):
    """Half of a layer, with the norm before it. It must be hashable, as a frozen dataclass is."""

    def lower(self, step: Step, x: Operand) -> Operand:
        """Launch its kernels on `x`, which is tokens x hidden size, and give what is to be added to the residual."""


@dataclass(frozen=True)
class Layer:
    attention: Block
    mlp: Block

    def __post_init__(self) -> None:
        for block in (self.attention, self.mlp):
            if not isinstance(block, Hashable):
                raise TypeError(f"the block {type(block).__name__} must be hashable; use @dataclass(frozen=True)")


class Stage(NamedTuple):
    """Kernels that a forward pass launches `repeats` times, with other weights each time."""

    step: Step
    repeats: int


@dataclass(frozen=True)
class Decoder:
    hidden_size: int
    vocab_size: int
    layers: tuple[Layer, ...]
    max_context: int
    tied_embeddings: bool = False

    @cached_property
    def layer_counts(self) -> Counter[Layer]:
        return Counter(self.layers)

    @cached_property
    def _on_one_device(self) -> list[Stage]:
        return self.lower(Deployment(), ONE_TOKEN)

    @property
    def experts(self) -> int:
        """The routed experts of a layer, or 0 for a dense model."""
        return max(stage.step.experts for stage in self._on_one_device)

    @property
    def parameters(self) -> int:
        """Of the whole model. Tied embeddings count once."""
        tables = 1 if self.tied_embeddings else 2
        padding = tables * (self._padded_vocabulary - self.vocab_size) * self.hidden_size
        return sum(stage.repeats * stage.step.parameters for stage in self._on_one_device) - padding

    @property
    def _padded_vocabulary(self) -> int:
        return ceil_div(self.vocab_size, _VOCABULARY_MULTIPLE) * _VOCABULARY_MULTIPLE

    def lower(self, deployment: Deployment, batch: Batch) -> list[Stage]:
        """One forward pass on one device. Layers that are alike are lowered once."""
        layers = []
        for layer, count in self.layer_counts.items():
            step = Step(deployment, batch, self.hidden_size)
            layer.mlp.lower(step, layer.attention.lower(step, step.hidden))
            layers.append(Stage(step, count))
        embedding = Step(deployment, batch, self.hidden_size)
        head = Step(deployment, batch, self.hidden_size)
        self._embed(embedding)
        self._sample(head)
        return [Stage(embedding, 1), *layers, Stage(head, 1)]

    def _local_vocabulary(self, step: Step) -> int:
        return step.split(self._padded_vocabulary, f"vocab_size, padded to a multiple of {_VOCABULARY_MULTIPLE}")

    def _embed(self, step: Step) -> None:
        """Each device holds a part of the table, and gives zeros for the tokens that are in the other parts."""
        table = step.weight(self._local_vocabulary(step), self.hidden_size)
        rows = table._replace(touched_bytes=min(step.hidden.bytes, table.bytes))
        x = step.launch("embedding", "Gather", [rows, step.given(step.tokens, dtype="int64")], step.hidden.tensor)
        if step.tp > 1:
            reads = [x, step.given(step.tokens, 1, dtype="bool"), step.given()]
            step.all_reduce("embedding_all_reduce", step.launch("embedding_mask", "MaskedFill", reads, x.tensor))

    def _sample(self, step: Step) -> None:
        """Only the last token of each sequence gets logits. Sampling is greedy."""
        sequences = step.batch.sequences
        x = add_norm(step, step.hidden)
        last = view(x, sequences, self.hidden_size)
        reads = [x._replace(touched_bytes=last.bytes), step.given(sequences, dtype="int64")]
        x = step.launch("last_tokens", "Gather", reads, last.tensor)
        declare = step.given if self.tied_embeddings else step.weight
        logits = float_product(step, "lm_head", x, declare(self._local_vocabulary(step), self.hidden_size))
        logits = view(step.all_gather("logits_all_gather", logits, step.layout.tp_group), sequences, self.vocab_size)
        logits = step.cast("sample", logits, "float32")
        step.launch("sample", "ArgMax", [logits], step.tensor(sequences, dtype="int64"), axis=1)


def layer_count(config: ModelConfig) -> int:
    return config.size("num_hidden_layers", most=MAX_LAYERS)


def read_decoder(config: ModelConfig, layers: Iterable[Layer]) -> Decoder:
    """The model with these layers, and the keys that all families share."""
    if config.is_set("num_nextn_predict_layers"):
        config.notes.append("The multi-token prediction layers are left out of the parameters, memory and time.")
    sizes = config.size("hidden_size"), config.size("vocab_size")
    return Decoder(*sizes, tuple(layers), _max_context(config), config.flag("tie_word_embeddings"))


def _max_context(config: ModelConfig) -> int:
    positions = config.size("max_position_embeddings")
    rope = config.section("rope_scaling" if config.is_set("rope_scaling") else "rope_parameters")
    kind = rope.text("rope_type", rope.text("type", "default"))
    if kind in _SCALED_IN_CONFIG:
        return positions
    trained = rope.size("original_max_position_embeddings", positions)
    return max(positions, int(trained * rope.number("factor", 1)))
