"""A prediction as text for the terminal."""

from __future__ import annotations

from npuplan.cli.options import table_text
from npuplan_model.results import GIB, Memory, Phase, Prediction, Result

_MILLISECOND_US = 1e3
_SECOND_US = 1e6
# Our own choices, which keep the text to about a screen.
_MAX_DETAILED = 6
_LONGEST_KERNELS = 3
_VERDICTS = {True: "yes", False: "no", None: "unknown"}


def _time_text(us: float) -> str:
    return f"{us / _SECOND_US:,.2f} s" if us >= _SECOND_US else f"{us / _MILLISECOND_US:.2f} ms"


def _gib(size: int) -> str:
    return f"{size / GIB:,.1f}"


def _summary(result: Result) -> dict[str, str]:
    """One row of the table."""
    memory = result.memory
    return {
        "SoC": result.soc,
        "batch": str(result.batch),
        "context": str(result.context),
        "prefill": _time_text(result.prefill.time_us),
        "decode": _time_text(result.decode.time_us),
        "tokens/s": f"{result.decode.tokens_per_second:,.0f}",
        "GiB per device": f"{_gib(memory.used)} of {_gib(memory.capacity) if memory.capacity else '?'}",
        "fits": _VERDICTS[result.fits],
    }


def _phase_text(phase: Phase) -> str:
    low, high = map(_time_text, phase.band_us)
    longest = ", ".join(f"{name} {share:.0%}" for name, share in phase.shares()[:_LONGEST_KERNELS])
    if phase.communication_us:
        longest += f"; all communication {phase.communication_us / phase.time_us:.0%}"
    return f"{longest}; band {low} to {high}, calibration {phase.calibration}"


def _memory_text(memory: Memory) -> str:
    parts = {"weights": memory.weights, "KV cache": memory.kv_cache, "activations": memory.activations}
    if memory.reserved:
        parts["reserved"] = memory.reserved
    return f"{' + '.join(f'{name} {_gib(size)}' for name, size in parts.items())} GiB"


def _title(result: Result) -> str:
    return f"{result.soc}, batch {result.batch}, context {result.context}"


def _details(result: Result) -> str:
    lines = [
        f"prefill: {_phase_text(result.prefill)}",
        f"decode:  {_phase_text(result.decode)}",
        f"memory:  {_memory_text(result.memory)}",
        result.shortage,
    ]
    return "\n  ".join([_title(result), *filter(None, lines)])


def _brief_details(results: tuple[Result, ...]) -> str:
    """For many scenarios: only the first that does not fit, on each SoC and at each context."""
    lines: dict[tuple[str, int], str] = {}
    for result in results:
        if not result.fits:
            lines.setdefault((result.soc, result.context), f"{_title(result)}: {result.shortage}")
    pointer = f"For bands and more kernels, ask for at most {_MAX_DETAILED} scenarios, or use --json or --html."
    return "\n".join([*lines.values(), pointer])


def _refusal_lines(prediction: Prediction) -> list[str]:
    """One line for each SoC and reason."""
    scenarios: dict[tuple[str, str], list[str]] = {}
    for each in prediction.refused:
        scenarios.setdefault((each.soc, each.reason), []).append(f"batch {each.batch}, context {each.context}")
    answered = {result.soc for result in prediction.results}
    return [
        f"No answer for {soc}{f' ({cases[0]}; {len(cases)} in all)' if soc in answered else ''}: {reason}"
        for (soc, reason), cases in scenarios.items()
    ]


def _decode_columns(result: Result) -> dict[str, str]:
    name, share = result.decode.shares()[0]
    return {"longest in decode": f"{name} {share:.0%}", "calibration": result.decode.calibration}


def prediction_text(prediction: Prediction) -> str:
    results = prediction.results
    if len(results) <= _MAX_DETAILED:
        rows = [_summary(result) for result in results]
        details = "\n".join(map(_details, results))
    else:
        rows = [_summary(result) | _decode_columns(result) for result in results]
        details = _brief_details(results)
    table = table_text(list(rows[0]), (row.values() for row in rows))
    notes = "\n".join([*_refusal_lines(prediction), *prediction.notes])
    return "\n\n".join([prediction.title, table, details, notes])
