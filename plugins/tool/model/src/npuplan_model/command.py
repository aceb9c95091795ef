"""`npuplan model`."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import click

from npuplan import hookimpl
from npuplan.cli import options
from npuplan_model.capacity import DEFAULT_UTILIZATION, DeviceMemory
from npuplan_model.config import FILE_NAME
from npuplan_model.deployment import QUANTS
from npuplan_model.predicting import predict
from npuplan_model.scheduling import DEFAULT_STEP_TOKENS
from npuplan_model.text import prediction_text

_SEPARATORS = re.compile(r"[,\N{FULLWIDTH COMMA}\s]+")
# A product's "64 GB" is 64 GiB, so the units are all the same.
_SIZE = re.compile(r"((?P<soc>[^=]+)=)?\s*(?P<gib>[0-9]+(\.[0-9]+)?) ?(G|GB|GiB)?", re.IGNORECASE)


def _numbers(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> list[int]:
    return [options.count(word) for word in _SEPARATORS.split(",".join(given)) if word]


def _device_memory(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> DeviceMemory | None:
    words = [word.strip() for word in re.split("[,\N{FULLWIDTH COMMA}]", ",".join(given)) if word.strip()]
    sizes: dict[str, float] = {}
    for word in words:
        size = _SIZE.fullmatch(word)
        if not size:
            raise click.BadParameter(f"{word!r:.40} is not a size in GiB; write 48, or 910B4=32 for one SoC")
        if not size["soc"] and len(words) == 1:
            return float(size["gib"])
        if not size["soc"] or size["soc"] in sizes:
            raise click.BadParameter("give one size for all the SoCs, or one for each, as in 910B2=64,910B4=32")
        sizes[size["soc"]] = float(size["gib"])
    return sizes or None


_list_option = partial(click.option, multiple=True, required=True, metavar="N[,N]", callback=_numbers)


@click.command("model", short_help="Predict a language model's time and memory.")
@click.argument("model_config", metavar="CONFIG.json", type=click.Path(path_type=Path))
@click.option("--soc", "socs", multiple=True, required=True, metavar="A[,B]", help="The chips; see `npuplan socs`.")
@_list_option("--batch", help="Sequences, over all the devices.")
@_list_option("--context", help="Tokens in each sequence; 32K is 32768, and 32k is 32000.")
@click.option("--tp", "--tensor-parallel-size", default=1, show_default=True, help="Devices that split each layer.")
@click.option("--ep", default=1, show_default=True, help="Devices that the experts are spread over: all of them.")
@click.option("--quant", type=click.Choice(QUANTS, case_sensitive=False), help="[default: as the config says]")
@click.option("--max-num-batched-tokens", default=DEFAULT_STEP_TOKENS, show_default=True, help="In a prefill step.")
@click.option(
    "--device-memory",
    multiple=True,
    metavar="[SOC=]GIB",
    callback=_device_memory,
    help="The memory of one device, as its product states it.  [default: the SoC's]",
)
@click.option("--gpu-memory-utilization", default=DEFAULT_UTILIZATION, show_default=True, help="As in vLLM.")
@options.config
@options.csv
@options.html
@options.json
def command(model_config: Path, socs: tuple[str, ...], config: str | None, **asked: Any) -> None:
    """Predict the prefill time, decode time and memory of a language model, as vLLM-Ascend would serve it.

    Prefill takes the whole batch's prompts, and decode is one step at that context. Both are device time.
    CONFIG.json is only read: nothing in it is run or downloaded. Its folder will do as well.

    \b
    npuplan model config.json --soc 910B2,950PR_9589 --batch 1,32,128 --context 2048
    """
    outputs = {name: asked.pop(name) for name in ("csv", "html", "as_json")}
    work = partial(predict, model_config, options.soc_names(socs), perf_config=config, **asked)
    sources = [model_config, model_config / FILE_NAME]
    options.deliver(work, prediction_text, sources, **outputs)


@hookimpl
def npuplan_register_commands() -> list[click.Command]:
    return [command]
