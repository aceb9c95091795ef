"""The values that every fit of the bindings starts from."""

from npuplan.registry import default_registry

# Priors of the terms that were added after a look at the residuals. They count as fitted values.
READ_OFF_TIMINGS = {
    "2201": (
        "api.Cast.float32tofloat16",
        "chip.cube_fetch_factor",
        "chip.first_read_share",
        "chip.fixpipe_split_cycles",
        "chip.l0_latency_cycles",
        "chip.l1_split_factor",
        "chip.l2_miss_span",
        "chip.narrow_row_bytes",
        "chip.persistent_miss_share",
        "chip.ub_row_cycles",
        "chip.unaligned_row_cycles",
    )
}


def priors(npu_arch):
    """What the fit starts from: the baseline, with its DMA records restated as the rate of one core served by L2.

    ATT's records fold the shared memory into each core's rate, which the chip level now prices, and they jump at
    sizes where the hardware does not. The figures are from Ascend's data_copy and add_high_performance examples.
    """
    baseline = default_registry().arch(npu_arch).baseline
    on_registers = bool(baseline["instructions"])
    rate, head = (70, 40) if on_registers else (64, 20)
    copy = {"a": rate, "b": 0, "h": head, "hl": 0}
    ragged = {"a": rate / 2, "b": 0, "h": head, "hl": 0}
    records = {"Load": copy, "LoadSmallBlk": copy, "Store": copy}
    config = {"format_version": 1, "npu_arch": npu_arch, "stock_overrides": {}}
    if npu_arch == "2201":  # these bound some kernels once they are large, but have no slope for a fit to find at zero
        config["stock_overrides"] |= {"MatMul": {"mmad_issue_cycles": 250}, "FA/causal": {"mask_cycles": 4000}}
        # Its vector cores load, compute and store in turn, with one buffer (hicann/ops-transformer). Its one timed
        # shape shows that too, but a single row cannot pay for a value in the fit.
        config["stock_overrides"]["FlashAttentionGrad"] = {"serial_share": 1}
        # In every trace of a model, an elementwise kernel of a few KiB a core takes about 0.12 us more for each core.
        config["stock_overrides"]["default"] = {"warm_block_cycles": 180}
    elif not on_registers:  # the older chips run 2201's stock transpose, so its overheads start from that fit
        config["stock_overrides"]["LayoutTransform"] = {"block_cycles": 320, "byte_transpose_cycles": 100}
    if on_registers:
        gapless = {"k": 0, "u": 4096, "penalty_coeff": 0}
        # A plain store takes one issue whatever its type; ATT's five are those of a store that packs.
        stores = {
            dtype: {"latency": 0, "cost": 1}
            for dtype, row in baseline["instructions"]["Store"].items()
            if row["cost"] > 1 and "to" not in dtype
        }
        config |= {"instruction_overrides": {"Store": stores}, "chip_param_overrides": {"fused_issue_rate": 2}}
    else:
        records |= {"LoadUbStride": copy | {"a": 512 / 11}, "StoreLargeBlk": ragged, "StoreMiddleBlk": ragged}
        records |= {"StoreSmallBlk": {"ak": 0, "ab": 0, "bk": 0, "bb": 16, "h": head}}
        gapless = {"k": 0}
    records |= {"LoadStride": gapless, "StoreStride": gapless}
    tables = {api: dict.fromkeys(baseline["api"][api]["model_params"], record) for api, record in records.items()}
    if not on_registers:
        # ATT has a narrowing Cast at two repeats a cycle. The vector pipe's counters show it as slow as a widening one.
        widening = baseline["api"]["Cast"]["model_params"]["float16tofloat32"]
        tables["Cast"] = {"float32tofloat16": dict(widening)}
    return config | {"api_param_overrides": {api: {"model_params": pairs} for api, pairs in tables.items()}}


# What a launch costs, and what L2 has lost. Every stock kernel has these, so they carry over from source to source.
COMMON_OVERHEADS = ("setup_cycles", "tiling_setup_cycles", "tiling_read_cycles", "warm_block_cycles", "evicted_share")
CUBE_PARADIGMS = ("FA", "Contraction")


def spread_factor(parameter):
    """How freely the bindings' fit moves a parameter, beside a user's fit of their own timings.

    An overhead that is learnt on one source and shared by many operators does the most harm on another source.
    """
    kind, name, *_ = parameter.name.split(".")
    if parameter.is_method or parameter.scales or parameter.is_table:
        return 1
    if kind == "chip":
        return 1 if name.endswith("_efficiency") else 0.5
    if parameter.is_own:
        return 0.4
    if parameter.scope in CUBE_PARADIGMS and name == "setup_cycles":  # the vendor's cube kernels set up far more
        return 3
    if name in COMMON_OVERHEADS and "/" not in parameter.scope:
        return 1
    return 0.1 if parameter.scope == "default" else 0.3
