from npuplan import InputError, Tensor
from npuplan.operator import Reading, Slots


def read_row(inputs: Slots, outputs: Slots) -> Reading:
    """Profilers leave out some absent inputs, so those after dy are known by dtype. A mask is taken to be causal."""
    given = [each for each in inputs if each and each.shape]
    statistics = [each for each in given[4:] if each.dtype == "float32" and each.shape[-1] == 8]
    if len(statistics) < 2 or len(given[0].shape) not in (3, 4):
        raise InputError("the row does not record query, key, value, dy and the two softmax statistics")
    query, key, value, dy = given[:4]
    tensors: list[Tensor | None] = [query, key, value, dy, *statistics[:2], dy]
    attrs = {"causal": any(each.dtype in ("bool", "uint8") and len(each.shape) > 1 for each in given)}
    if len(statistics[0].shape) != 4:
        lengths = [each for each in given if each.dtype == "int64"]
        if len(lengths) < 2:
            raise InputError(f"{query} and {key} look like packed sequences (TND), but the row has no lengths for them")
        return Reading([*tensors, None, *lengths[:2]], {**attrs, "layout": "TND"}, unknown=("q_len", "kv_len"))
    batch, heads, queries, _ = statistics[0].shape
    if len(query.shape) == 4:
        return Reading(tensors, {**attrs, "layout": "BSND" if query.shape[1:3] == (queries, heads) else "BNSD"})
    batch_first = query.shape[:2] == (batch, queries) and key.shape[0] == batch
    return Reading(tensors, {**attrs, "layout": "BSH" if batch_first else "SBH", "num_heads": heads})
