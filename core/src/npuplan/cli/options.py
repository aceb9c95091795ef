"""Options and printers that the core's commands and the tool plugins' share."""

from __future__ import annotations

import functools
import json as _json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from npuplan.configs import thaw
from npuplan.errors import InputError
from npuplan.plugins.registry import default_registry
from npuplan.plugins.tools import REPORT
from npuplan.target.naming import chips_meant
from npuplan.target.resolve import resolve_target

# Twelve digits are past every limit. "000" is what is left of a thousands separator.
_COUNT = re.compile(r"(?P<digits>0|[1-9][0-9]{0,11})(?P<suffix>[kK]?)")
_SUFFIXES = {"": 1, "k": 1000, "K": 1024}  # as in vLLM's --max-model-len


def count(word: str) -> int:
    """A whole number, such as 2048 or 2K. It can be the `type` of an option."""
    parts = _COUNT.fullmatch(word)
    if not parts:
        raise click.BadParameter(f"{word!r:.40} is not a count; write a whole number such as 2048 or 2K")
    return int(parts["digits"]) * _SUFFIXES[parts["suffix"]]


def pairs(items: Iterable[str]) -> dict[str, Any]:
    """KEY=VALUE arguments as a dict. A value is JSON, a comma-separated list of JSON, or else text."""
    values: dict[str, Any] = {}
    for item in items:
        key, equals, text = (part.strip() for part in item.partition("="))
        if not (key and equals) or key in values:
            raise InputError(f"{item!r:.80}: write KEY=VALUE, once for each key")
        values[key] = text
        listed = text.strip("()").rstrip(",")
        for spelling in (text.lower() if text.isalpha() else text, f"[{listed}]" if text else ""):
            try:
                values[key] = _json.loads(spelling)
                break
            except (ValueError, RecursionError):
                continue
    return values


def pairs_option(flag: str, name: str, text: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(flag, name, multiple=True, metavar="K=V", callback=lambda _, __, v: pairs(v), help=text)


soc = click.option("--soc", metavar="NAME", help="The chip, as a tool prints its name; see `npuplan socs`.")
arch = click.option("--arch", metavar="N", help="The NpuArch, alone or to settle an ambiguous name.")
cores = click.option("--cores", type=int, help="Use this many vector cores.")
ub_size = click.option("--ub-size", type=int, metavar="BYTES", help="Use this much of each core's UB.")
config = click.option("--config", type=click.Path(dir_okay=False), help="A perf config to lay over the SoC's own.")
attrs = pairs_option("--attr", "attrs", "Set an attribute of the operator; repeatable.")
tiling = pairs_option("--tiling", "tiling", "Pin one tiling choice, or list values to rank (rows=4,8,16); repeatable.")
_states = click.Choice(["cold", "warm"], case_sensitive=False)
cache = click.option("--cache", type=_states, default="cold", help="Warm: inputs may be in L2.  [default: cold]")
auto_sync = click.option(
    "--auto-sync",
    type=click.Choice(["on", "off"], case_sensitive=False),
    default="on",
    show_default=True,
    help="The compiler's --cce-auto-sync. With off, only the kernel's own barriers and flags order its calls.",
)
csv = click.option("--csv", type=click.Path(dir_okay=False), help="Write every row to this CSV file; - for stdout.")
html = click.option("--html", type=click.Path(dir_okay=False), help="Write a self-contained report to this file.")
json = click.option("--json", "as_json", is_flag=True, help="Print only JSON.")


def target(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add --soc, --arch, --cores, --ub-size and --config, and pass the `Target` that they name as `target`."""

    @functools.wraps(command)
    def resolved(*args: Any, **values: Any) -> Any:
        named = {key: values.pop(key) for key in ("soc", "arch", "cores", "ub_size", "config")}
        return command(*args, target=resolve_target(**named), **values)

    return soc(arch(cores(ub_size(config(resolved)))))


def problem(arguments: tuple[str, ...], expr: str | None) -> tuple[str | None, Any]:
    """The operator and inputs in a command's arguments: OP TENSOR..., or NAME=TENSOR... beside an expression."""
    if expr is None:
        if not arguments:
            raise InputError("name an operator and its inputs, or give --expr; `npuplan ops` lists the operators")
        return arguments[0], arguments[1:]
    named = {name.strip(): tensor for name, _, tensor in (argument.partition("=") for argument in arguments)}
    if len(named) < len(arguments) or not all(named.values()):
        raise InputError("with --expr, give each input once as NAME=TENSOR, such as x=float16:128x256")
    return None, named


def soc_names(values: Iterable[str]) -> list[str]:
    """The chips of a repeatable option. Commas separate them, and so do spaces that are not part of a name."""
    names: list[str] = []
    for listed in re.split("[,\N{FULLWIDTH COMMA}]", ",".join(values)):
        words = listed.split()
        if len(words) > 1 and chips_meant(listed, default_registry().socs(), default_registry()):
            words = [listed.strip()]
        names += words
    return names


def print_json(value: Any) -> None:
    click.echo(_json.dumps(thaw(value), indent=2))


def print_table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    click.echo(table_text(header, rows))


def printable(text: str) -> str:
    """Text may quote a user's file, and a terminal takes some characters as commands."""
    return text if text.isprintable() else repr(text)[1:-1]


def table_text(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """Aligned columns, with a dash for None and nothing that a terminal would take as a command."""
    cells = [["-" if cell is None else str(cell) for cell in row] for row in (header, *rows)]
    cells = [[printable(cell) for cell in row] for row in cells]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def deliver(work: Callable[..., Any], text: Callable[[Any], str], sources: Sequence[Path], **to: Any) -> Any:
    """Run `work` and print its result, as the options `csv`, `html` and `json` say. Files come from the report tool."""
    if to["csv"] == "-" and to["as_json"]:
        raise InputError("--json and --csv - both print to stdout; give --csv a file")
    if to["csv"] or to["html"] or REPORT.is_installed():
        result = REPORT.load().produce(work, sources, to["csv"], to["html"])
    else:
        result = work()
    if to["as_json"]:
        print_json(result.to_json())
    elif to["csv"] != "-":
        click.echo(text(result))
    return result
