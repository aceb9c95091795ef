"""The kernels of a forward pass, and the memory. Nothing here is planned."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import npuplan
from npuplan.planning import Job, find_operator
from npuplan_model.capacity import Capacity
from npuplan_model.deployment import QUANTS, Deployment, Layout
from npuplan_model.memory import MemoryModel
from npuplan_model.parts.routing import busiest_load
from npuplan_model.reading import read_checkpoint
from npuplan_model.scheduling import Workload
from npuplan_model.step import Batch, Collective, Kernel

pytestmark = pytest.mark.skipif(not npuplan.default_registry().names("family"), reason="needs the model families")
DECODE = Batch(sequences=8, new_tokens=1, cached_tokens=999, is_decode=True)
PREFILL = Batch(sequences=1, new_tokens=1024, cached_tokens=4096)


def decoder_of(config):
    return read_checkpoint(config, None, npuplan.default_registry()).decoder


def deployed(soc, tp=1, ep=1, quant="none"):
    return Deployment.on(npuplan.resolve_target(soc), Layout(tp, ep), "bfloat16", quant)


def last_layer(config, deployment, batch):
    *_, layer, _head = decoder_of(config).lower(deployment, batch)
    return layer.step.launches


def memory(config, batch, context, tp=1, ep=1, quant="none"):
    model = MemoryModel(decoder_of(config), Capacity(None, 0))
    return model.needed(deployed("910B2", tp, ep, quant), Workload(batch, context, Layout(tp, ep).dp, 8192))


def test_a_decode_layer_has_the_shapes_of_a_real_profile(config_of, shared):
    profile = (shared / "samples/serving-profiles/qwen3_30b_a3b_decode_one_layer.csv").read_text()
    launches = last_layer(config_of("Qwen3Moe"), deployed("910_9382", ep=8), Batch(12, 1, 999, True, busy_groups=8))
    by_name = {each.name: [",".join(map(str, read.tensor.shape)) for read in each.reads if read] for each in launches}
    for name in ("qkv_proj", "o_proj", "router", "experts_swiglu"):
        assert f'"{";".join(by_name[name])}"' in profile
    for name in ("experts_gate_up", "experts_down"):
        assert f";{by_name[name][1]};" in profile


@pytest.mark.parametrize("quant", QUANTS)
def test_every_kernel_is_a_valid_call_and_writes_what_its_operator_does(config_of, quant):
    target = npuplan.resolve_target("950PR_9589")
    cases = [("Qwen2", 1, 1), ("Mistral", 2, 1), ("Qwen3Moe", 2, 4), ("Mixtral", 2, 2), ("DeepseekV3", 2, 16)]
    for family, tp, ep in cases:
        for batch in (DECODE, PREFILL):
            stages = decoder_of(config_of(family)).lower(deployed("950PR_9589", tp, ep, quant), batch)
            for kernel in (each for stage in stages for each in stage.step.launches if isinstance(each, Kernel)):
                operator, tensors = find_operator(kernel.op, [each and each.tensor for each in kernel.reads], target)
                graph = Job.of(operator, tensors, dict(kernel.attrs), target).graph
                is_stand_in = kernel.name.startswith("experts") and quant in ("w8a16", "mxfp8")
                assert is_stand_in or kernel.writes[0].tensor.elements == math.prod(graph.shapes[graph.outputs[0]]), (
                    kernel
                )


@pytest.mark.parametrize(
    ("soc", "tp", "ep", "batch", "kinds"),
    [
        ("910B2", 1, 1, DECODE, ""),
        ("910_9382", 4, 1, DECODE, "AllReduce AllReduce"),
        ("910B2", 8, 8, DECODE, "AllReduce AllReduce"),
        ("910B2", 1, 8, DECODE, "AllGather AllGather ReduceScatter"),
        ("910B2", 1, 16, DECODE, "MoeDispatch MoeCombine"),
        ("910B2", 1, 16, PREFILL, "AllGather AllGather ReduceScatter"),
        ("910_9382", 2, 4, DECODE, "AllReduce MoeDispatch MoeCombine AllGather"),
        ("910_9382", 1, 4, PREFILL, "AllGather AllToAll AllToAll"),
        ("950PR_9589", 8, 8, PREFILL, "AllReduce AllReduce"),
        ("950PR_9589", 1, 16, PREFILL, "AllGather AllToAll AllToAll"),
    ],
)
def test_the_exchange_depends_on_the_chip_the_devices_and_the_tokens(config_of, soc, tp, ep, batch, kinds):
    launches = last_layer(config_of("Qwen3Moe"), deployed(soc, tp, ep), batch)
    assert [each.op for each in launches if isinstance(each, Collective)] == kinds.split()


@pytest.mark.parametrize(("tokens", "devices"), [(1, 1), (12, 1), (4, 8), (96, 8), (64, 32), (1000, 16)])
def test_the_busiest_load_matches_drawn_routings(tokens, devices):
    scores = np.random.default_rng(0).random((40, tokens, 128))
    chosen = scores <= np.sort(scores)[..., 7:8]
    rows = chosen.sum(axis=1).reshape(40, devices, -1)
    load = busiest_load(tokens, 128, 8, devices)
    assert load.rows == pytest.approx(rows.sum(axis=2).max(axis=1).mean(), rel=0.05, abs=0.7)
    assert load.experts == pytest.approx((rows > 0).sum(axis=2).max(axis=1).mean(), rel=0.05, abs=0.7)


@given(st.integers(1, 300), st.integers(1, 100_000), st.sampled_from([1, 2, 16]), st.sampled_from([512, 8192]))
def test_prefill_covers_every_token_and_every_pair_of_a_query_and_a_key(batch, context, dp, step_tokens):
    workload = Workload(batch, context, dp, step_tokens)
    tokens = pairs = 0
    for step, repeats in workload.prefill():
        assert step.tokens <= step_tokens
        tokens += repeats * step.tokens
        pairs += repeats * step.tokens * (step.cached_tokens + (step.new_tokens + 1) / 2)
    assert tokens == workload.sequences * context
    assert pairs == workload.sequences * context * (context + 1) / 2


def test_the_kv_cache(config_of):
    per_token = 32 * 2 * 8 * 128 * 2
    assert memory(config_of("Llama"), 4, 2000).kv_cache == 4 * 2048 * per_token
    assert memory(config_of("Llama"), 4, 2048, tp=16).kv_cache == 4 * 2048 * per_token // 8  # copies of a KV head
    assert memory(config_of("Mistral"), 1, 32768).kv_cache == (4096 + 128) * per_token
    assert memory(config_of("DeepseekV3"), 8, 1024, tp=8, ep=32).kv_cache == 2 * 1024 * 61 * 576 * 2


def test_the_weights(config_of):
    parameters, tables = 8_030_261_248, 2 * 128256 * 4096
    assert memory(config_of("Llama"), 1, 1).weights == 2 * parameters
    assert memory(config_of("Llama"), 1, 1, tp=4).weights == pytest.approx(2 * parameters / 4, rel=1e-3)
    assert memory(config_of("Llama"), 1, 1, quant="w8a8").weights == pytest.approx(parameters + tables, rel=1e-3)
    experts = 48 * 128 * 3 * 2048 * 768
    assert memory(config_of("Qwen3Moe"), 1, 1, ep=8).weights == 2 * (30_532_122_624 - experts + experts // 8)


def test_activations_are_those_of_one_step_however_long_the_prompts(config_of):
    residual_and_swiglu = 8192 * (4096 + 3 * 14336) * 2
    assert memory(config_of("Llama"), 128, 32768).activations == residual_and_swiglu


def product_operations(launch):
    """Of a kernel that multiplies by a weight: two for each element of its result and each term of that sum."""
    if launch.op not in ("MatMul", "GroupedMatmul"):
        return 0
    return 2 * launch.writes[0].tensor.elements * launch.reads[0].tensor.shape[1]


@pytest.mark.parametrize(("tp", "ep"), [(1, 1), (4, 1), (4, 4)])
def test_the_products_of_a_layer_do_the_operations_of_its_active_weights(config_of, tp, ep):
    launches = last_layer(config_of("Qwen3Moe"), deployed("910_9382", tp, ep), Batch(1, 8192))
    attention, experts, router = 2048 * 128 * (32 + 4 + 4 + 32), 8 * 3 * 2048 * 768, 2048 * 128
    expected = 2 * 8192 * ((attention + experts) / tp + router)
    assert sum(map(product_operations, launches)) == pytest.approx(expected, rel=0.01)  # the busiest has 1% more rows


def test_the_bytes_of_each_collective(config_of):
    launches = last_layer(config_of("DeepseekV3"), deployed("910_9382", 2, 16, "w8a8"), DECODE)
    sent = {each.name: each.bytes_per_rank for each in launches if isinstance(each, Collective)}
    token = 7168 * 2
    assert sent == {
        "attention_all_reduce": 8 * token,
        "dispatch": 4 * 8 * token // 2,
        "combine": 4 * 8 * token,
        "shared_all_gather": 4 * token,
        "shared_reduce_scatter": 4 * token,
        "tokens_all_gather": 4 * token,
    }


def test_with_both_tp_and_dp_each_device_sends_its_own_tokens_quantised(config_of):
    launches = last_layer(config_of("Qwen3Moe"), deployed("910B2", 4, 16, "w8a8"), Batch(1, 8192, busy_groups=4))
    sent = [(each.op, each.bytes_per_rank, each.group.ranks) for each in launches if isinstance(each, Collective)]
    own = 8192 // 4
    assert sent == [
        ("AllReduce", 8192 * 2048 * 2, 4),
        ("AllGather", own * 2048, 16),
        ("AllGather", own * 4, 16),
        ("AllGather", own * 128 * 2, 16),
        ("ReduceScatter", own * 2048 * 2, 16),
        ("AllGather", own * 2048 * 2, 4),
    ]


@pytest.mark.parametrize(("quant", "rows"), [("none", 2 * 8192), ("w8a8", 2 * 8192 // 8)])
def test_only_unquantised_experts_gate_the_empty_rows_of_their_buffer(config_of, quant, rows):
    launches = last_layer(config_of("Mixtral"), deployed("910B2", 8, 8, quant), Batch(1, 8192))
    [swiglu] = [each for each in launches if each.op == "SwiGlu"]
    assert swiglu.reads[0].tensor.shape[0] == pytest.approx(rows, rel=0.05)


def test_the_all_gather_path_moves_only_the_rows_of_this_device(config_of):
    launches = last_layer(config_of("Qwen3Moe"), deployed("910B2", 8, 8), Batch(1, 8192))
    [unpermute] = [each for each in launches if each.name == "unpermute"]
    assert unpermute.reads[0].bytes == pytest.approx(8192 * 8 / 8 * 2048 * 2, rel=0.02)
    [permute] = [each for each in launches if each.name == "permute"]
    assert permute.reads[1].tensor.elements == pytest.approx(8192, rel=0.02)
    assert unpermute.writes[0].tensor.shape == (8192, 2048)
    assert "routing_mask" in [each.name for each in launches]
    without_ep = last_layer(config_of("Qwen3Moe"), deployed("910B2", 8), Batch(1, 8192))
    assert "routing_mask" not in [each.name for each in without_ep]


def test_latent_attention_expands_a_cached_prefix_in_pieces(config_of):
    launches = last_layer(config_of("DeepseekV3"), deployed("910B2", 8), Batch(1, 1024, cached_tokens=150_000))
    attention = [each for each in launches if each.name == "attention"]
    keys = [(each.reads[1].tensor.shape[1], dict(each.attrs)["causal"]) for each in attention]
    assert keys == [(1024, True), (131_072, False), (18_928, False)]


def test_the_router_of_deepseek_is_in_float32(config_of):
    launches = last_layer(config_of("DeepseekV3"), deployed("910B2", 8, quant="w8a8"), DECODE)
    [router] = [each for each in launches if (each.name, each.op) == ("router", "MatMul")]
    assert [str(each.tensor) for each in router.reads if each] == ["float32:8x7168", "float32:256x7168"]


@pytest.mark.parametrize(("family", "copies"), [("Llama", 3), ("Qwen3", 0)])
def test_only_the_fused_kernel_splits_the_heads_without_copies(config_of, family, copies):
    launches = last_layer(config_of(family), deployed("910B2"), DECODE)
    assert [each.name for each in launches].count("split_qkv") == copies
