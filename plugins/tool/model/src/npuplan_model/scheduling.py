"""How a scenario becomes forward passes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from npuplan_model.step import Batch, ceil_div

# Tokens in one step of prefill, vLLM's --max-num-batched-tokens. Its own default depends on how it is started.
DEFAULT_STEP_TOKENS = 8192


class Passes(NamedTuple):
    batch: Batch
    repeats: int


@dataclass(frozen=True)
class Workload:
    """`batch` sequences of `context` tokens, shared out among `dp` data-parallel groups."""

    batch: int
    context: int
    dp: int
    step_tokens: int

    @property
    def sequences(self) -> int:
        """Those of the busiest group."""
        return ceil_div(self.batch, self.dp)

    def decode(self) -> list[Passes]:
        step = Batch(self.sequences, 1, self.context - 1, is_decode=True, busy_groups=self._busy_groups)
        return [Passes(step, 1)]

    def prefill(self) -> list[Passes]:
        passes = self._whole_prompts() if self.context <= self.step_tokens else self._chunks()
        return [each for each in passes if each.repeats and each.batch.tokens]

    def largest_prefill_step(self) -> Batch:
        """A full step, after as many cached tokens as any step has. vLLM sets memory aside for a full one."""
        chunks = ceil_div(self.context, self.step_tokens)
        tokens = max(self.step_tokens, self.sequences)  # a decode step must fit it too
        return Batch(1, tokens, (chunks - 1) * self.step_tokens, busy_groups=self.dp)

    @property
    def _busy_groups(self) -> float:
        return self.batch / self.sequences

    def _whole_prompts(self) -> list[Passes]:
        per_step = self.step_tokens // self.context
        full_steps, rest = divmod(self.sequences, per_step)
        return [
            Passes(Batch(per_step, self.context, busy_groups=self._busy_groups), full_steps),
            Passes(Batch(rest, self.context, busy_groups=self._busy_groups), 1),
        ]

    def _chunks(self) -> list[Passes]:
        """Attention's time is linear in the cached tokens, so the full chunks after the first are taken at the mean."""
        chunk = self.step_tokens
        full_chunks, rest = divmod(self.context, chunk)
        mean_cached = full_chunks * chunk // 2
        return [
            Passes(Batch(1, chunk, busy_groups=self._busy_groups), self.sequences),
            Passes(Batch(1, chunk, mean_cached, busy_groups=self._busy_groups), self.sequences * (full_chunks - 1)),
            Passes(Batch(1, rest, full_chunks * chunk, busy_groups=self._busy_groups), self.sequences),
        ]
