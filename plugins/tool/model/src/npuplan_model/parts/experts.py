"""A mixture of experts: the router, and the three ways in which tokens reach the experts and come back."""

from __future__ import annotations

from dataclasses import dataclass

from npuplan import InputError, Tensor
from npuplan.planning import Operand
from npuplan_model.config import ModelConfig
from npuplan_model.deployment import Exchange, ExpertLoad, Group
from npuplan_model.parts.expert_products import expert_products
from npuplan_model.parts.linear import activation_dtype, add_norm, float_product, quantised
from npuplan_model.parts.mlp import GatedMlp, require_silu
from npuplan_model.parts.routing import Load, busiest_load
from npuplan_model.step import Step, ceil_div, view

# Attributes of MoeGatingTopK.
_SOFTMAX_SCORES = {"renorm": 1}
_SIGMOID_SCORES = {"norm_type": 1}
_BY_TWO_BEST = 1  # a group's score is the sum of its two best experts'


@dataclass(frozen=True)
class MixtureOfExperts:
    experts: int
    experts_per_token: int
    width: int  # of one expert
    shared: GatedMlp | None = None  # what every token passes through as well
    sigmoid_scores: bool = False  # with a learnt bias for each expert; otherwise softmax
    float32_router: bool = False  # as in vLLM-Ascend's ops/fused_moe/gate_linear.py
    groups: int = 1  # a token's experts come from the best `chosen_groups` of these
    chosen_groups: int = 1
    width_key: str = "moe_intermediate_size"  # for messages

    def lower(self, step: Step, x: Operand) -> Operand:
        step.experts = self.experts
        exchange = self._exchange(step)
        x = add_norm(step, x)
        if step.layout.is_sequence_parallel:
            return _gathered(step, "tokens_all_gather", self._on_own_tokens(step, _own_part(step, x), exchange))
        logits = self._router_logits(step, x)
        if exchange is Exchange.ALL_GATHER:
            routed = self._by_all_gather(step, x, logits, step.layout.dp_group)
            if self.shared:
                routed = _sum(step, routed, self.shared.partial_sums(step, x, "shared_"))
            return step.all_reduce("mlp_all_reduce", routed)
        routed = self._dispatched(step, _own_part(step, x), _own_part(step, logits), exchange)
        routed = _gathered(step, "tokens_all_gather", routed)
        if not self.shared:
            return routed
        return _sum(step, routed, step.all_reduce("mlp_all_reduce", self.shared.partial_sums(step, x, "shared_")))

    def _on_own_tokens(self, step: Step, x: Operand, exchange: Exchange) -> Operand:
        """The whole block for this device's part of the tokens. The shared experts are still split by `tp`."""
        logits = self._router_logits(step, x)
        if exchange is Exchange.ALL_GATHER:
            routed = self._by_all_gather(step, quantised(step, x), logits, step.layout.ep_group)
        else:
            routed = self._dispatched(step, x, logits, exchange)
        if not self.shared:
            return routed
        shared = self.shared.partial_sums(step, _gathered(step, "shared_all_gather", x), "shared_")
        return _sum(step, routed, step.reduce_scatter("shared_reduce_scatter", shared, step.layout.tp_group))

    def _dispatched(self, step: Step, x: Operand, logits: Operand, exchange: Exchange) -> Operand:
        """Each token is sent only to the devices of its experts."""
        send = self._by_mc2 if exchange is Exchange.MC2 else self._by_all_to_all
        return send(step, x, self._choose(step, logits))

    def _router_logits(self, step: Step, x: Operand) -> Operand:
        if self.float32_router:
            x = step.cast("router", x, "float32")
        return float_product(step, "router", x, step.weight(self.experts, step.hidden_size, dtype=x.tensor.dtype))

    def _exchange(self, step: Step) -> Exchange:
        ep = step.layout.ep
        if ep == 1:
            return Exchange.ALL_GATHER
        load = ExpertLoad(step.tokens, ep, self._local_experts(step), self.experts_per_token)
        return step.deployment.exchange(load)

    def _local_experts(self, step: Step) -> int:
        ep = step.layout.ep
        if self.experts % ep:
            raise InputError(f"--ep {ep} does not divide the number of experts ({self.experts}); choose one that does")
        return self.experts // ep

    def _load(self, step: Step) -> Load:
        tokens = round(step.tokens * step.batch.busy_groups)
        return busiest_load(tokens, self.experts, self.experts_per_token, step.layout.ep)

    def _products(self, step: Step, x: Operand) -> Operand:
        is_whole = step.layout.ep > 1
        width = self.width if is_whole else step.split(self.width, self.width_key)
        return expert_products(step, x, self._local_experts(step), width, self._load(step))

    def _choose(self, step: Step, logits: Operand) -> Operand:
        """The experts of each token."""
        attrs = {"k": self.experts_per_token, **(_SIGMOID_SCORES if self.sigmoid_scores else _SOFTMAX_SCORES)}
        if self.groups > 1:
            attrs |= {"group_count": self.groups, "k_group": self.chosen_groups, "group_select_mode": _BY_TWO_BEST}
        bias = step.weight(self.experts, dtype=logits.tensor.dtype) if self.sigmoid_scores else None
        choices = step.tensor(logits.tensor.shape[0], self.experts_per_token, dtype="int32")
        return step.launch("gating", "MoeGatingTopK", [logits, bias], choices, **attrs)

    def _by_all_gather(self, step: Step, x: Operand, logits: Operand, group: Group) -> Operand:
        """Every device sees all the tokens of `group`, and their results are summed over it."""
        every = step.all_gather("tokens_all_gather", x, group)
        if x.tensor.dtype != step.dtype:
            step.all_gather("scales_all_gather", step.given(x.tensor.shape[0], dtype="float32"), group)
        choices = self._choose(step, step.all_gather("router_all_gather", logits, group))
        if step.layout.ep > 1:
            _mask_other_experts(step, choices, self.experts)
        rows = self._load(step).rows
        own = _own_rows(step, every, choices, rows)
        step.cast("routing_indices", step.given(self._local_experts(step), dtype="int32"), "int64")
        results = self._products(step, step.in_buffer(own, choices.tensor.elements))
        choices = step.launch("routing_indices", "Abs", [choices], choices.tensor)
        # MoeTokenUnpermute does not read a row whose weight is zero, so only this device's rows count.
        tokens = every.tensor.shape[0]
        own_choices = view(choices, tokens, ceil_div(rows, tokens))
        own_results = view(results, own_choices.tensor.elements, step.hidden_size)
        own_results = own_results._replace(touched_bytes=view(results, rows, step.hidden_size).bytes)
        summed = _weighted_sum(step, own_results, own_choices)
        return step.reduce_scatter("tokens_reduce_scatter", summed, group)

    def _by_mc2(self, step: Step, x: Operand, choices: Operand) -> Operand:
        ep = step.layout.ep_group
        capacity = x.tensor.shape[0] * ep.ranks * min(self.experts_per_token, self._local_experts(step))
        sent = (choices.tensor.elements, step.hidden_size)
        sent_bytes = step.given(*sent, dtype=activation_dtype(step)).bytes  # the dispatch quantises what it sends
        received = step.tensor(self._load(step).rows, step.hidden_size, dtype=activation_dtype(step))
        arrived = step.communicate("dispatch", "MoeDispatch", ep, x, received, sent_bytes)
        results = view(self._products(step, step.in_buffer(arrived, capacity)), *received.shape)
        step.cast("routing_weights", step.given(*choices.tensor.shape), "float32")
        return step.communicate("combine", "MoeCombine", ep, results, x.tensor, step.given(*sent).bytes)

    def _by_all_to_all(self, step: Step, x: Operand, choices: Operand) -> Operand:
        rows = self._load(step).rows
        step.all_gather("counts_all_gather", step.given(1, self.experts, dtype="int64"), step.layout.ep_group)
        sent = step.tensor(choices.tensor.elements, step.hidden_size)
        outgoing = quantised(step, step.launch("permute", "MoeTokenPermute", [x, choices], sent))
        if outgoing.tensor.dtype != step.dtype:
            scales = step.given(sent.shape[0], dtype="float32")
            _all_to_all(step, "dispatch_scales", scales, step.tensor(rows, dtype="float32"))
        arrived = _all_to_all(step, "dispatch", outgoing, Tensor(outgoing.tensor.dtype, (rows, step.hidden_size)))
        if self._local_experts(step) == 1:
            results = self._products(step, arrived)
        else:  # the rows arrive in the order of their senders, and the products need that of the experts
            order = step.given(rows, dtype="int32")
            results = self._products(step, _permuted(step, arrived, order, arrived.tensor))
            results = step.launch("unpermute", "MoeTokenUnpermute", [results, order], results.tensor)
        return _weighted_sum(step, _all_to_all(step, "combine", results, sent), choices)


def _own_part(step: Step, x: Operand) -> Operand:
    """The devices of a tensor-parallel group hold the same tokens, so each takes a part of them."""
    return view(x, ceil_div(step.tokens, step.tp), x.tensor.shape[1])


def _gathered(step: Step, name: str, part: Operand) -> Operand:
    return view(step.all_gather(name, part, step.layout.tp_group), step.tokens, step.hidden_size)


def _sum(step: Step, routed: Operand, shared: Operand) -> Operand:
    return step.launch("add_shared", "Add", [routed, shared], routed.tensor)


def _own_rows(step: Step, tokens: Operand, choices: Operand, rows: int) -> Operand:
    """MoeInitRouting, which sorts the `rows` of this device's experts, and quantises them if the products need that."""
    if step.layout.ep > 1:  # it moves no other rows, and MoeTokenPermute would sort them all in quadratic time
        read_bytes = min(tokens.bytes, view(tokens, rows, step.hidden_size).bytes)
        tokens = view(tokens, rows, step.hidden_size)._replace(touched_bytes=read_bytes)
        choices = view(choices, rows)
    result = step.tensor(rows, step.hidden_size, dtype=activation_dtype(step))
    return _permuted(step, tokens, choices, result)


def _mask_other_experts(step: Step, choices: Operand, experts: int) -> None:
    """Set the router's weights to zero for the experts of other devices, as TokenDispatcherWithAllGather does."""
    shape = choices.tensor.shape
    places = step.launch("routing_mask", "Gather", [step.given(experts, dtype="int32"), choices], choices.tensor)
    absent = step.given(dtype="int32")
    is_local = step.launch("routing_mask", "NotEqual", [places, absent], step.tensor(*shape, dtype="bool"))
    mask = step.cast("routing_mask", is_local, step.dtype)
    step.launch("routing_mask", "Mul", [step.given(*shape), mask], mask.tensor)


def _all_to_all(step: Step, name: str, x: Operand, result: Tensor) -> Operand:
    size = max(x.bytes, view(x, *result.shape).bytes)
    return step.communicate(name, "AllToAll", step.layout.ep_group, x, result, size)


def _permuted(step: Step, x: Operand, order: Operand, result: Tensor) -> Operand:
    """The operator takes no float8, and such rows move as int8 ones do."""
    dtype = step.dtype if x.tensor.dtype == step.dtype else "int8"
    rows = x._replace(tensor=Tensor(dtype, x.tensor.shape))
    return step.launch("permute", "MoeTokenPermute", [rows, order], result)


def _weighted_sum(step: Step, results: Operand, choices: Operand) -> Operand:
    """For each token, the sum of its experts' rows, each times the router's weight."""
    tokens = choices.tensor.shape[0]
    reads = [results, view(choices, choices.tensor.elements), step.given(*choices.tensor.shape)]
    return step.launch("unpermute", "MoeTokenUnpermute", reads, step.tensor(tokens, step.hidden_size))


def read_experts(config: ModelConfig, count_key: str, width_key: str) -> MixtureOfExperts:
    """Experts with softmax scores. Families differ in the keys for their number and their width."""
    require_silu(config)
    experts = config.size(count_key)
    per_token = config.size("num_experts_per_tok", most=experts)
    return MixtureOfExperts(experts, per_token, config.size(width_key), width_key=width_key)
