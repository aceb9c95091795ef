"""`npuplan fit`."""

from functools import partial
from typing import Any

import click

from npuplan import InputError, hookimpl
from npuplan.cli import options
from npuplan_fit import fit
from npuplan_fit.compilers import COMPILERS
from npuplan_fit.kernels import TRITON, names_a_kernel

# The options that only one form of the command takes.
_TILE_OPTIONS = {"buffers": "--buffers", "reserve": "--reserve", "ub_size": "--ub-size"}
_KERNEL_OPTIONS = {"loops": "--for", "only_kernel": "--only-kernel", "jobs": "--jobs", "timeout": "--timeout"}


def _leave_out(flags: dict[str, str], settings: dict[str, Any], reason: str) -> None:
    for name, flag in flags.items():
        if settings.pop(name):
            raise InputError(f"{flag} {reason}")


def _fit_tiles(tiles: list[str], as_json: bool, settings: dict[str, Any]) -> int:
    _leave_out(_KERNEL_OPTIONS, settings, "goes with a Triton kernel; write npuplan fit FILE.py:KERNEL ...")
    copies = options.pairs(each if "=" in each else f"*={each}" for each in settings.pop("buffers"))
    result = fit(tiles, buffers=copies, **settings)
    if as_json:
        options.print_json(result.to_json())
    else:
        click.echo(result)
    return 0 if result.fits else 1


def _fit_kernel(kernel: str, words: list[str], as_json: bool, settings: dict[str, Any]) -> int:
    _leave_out(_TILE_OPTIONS, settings, "goes with listed tiles; for a Triton kernel the compiler decides")
    if settings.pop("compiler") not in (None, "triton"):
        raise InputError("FILE.py:KERNEL is always compiled by Triton; for another compiler, list the kernel's tiles")
    loops = settings.pop("loops")
    given = {name: value for name, value in settings.items() if value is not None}
    work = partial(TRITON.load().fit_words, kernel, words, loops, given)
    return int(options.deliver(work, str, [], csv=None, html=None, as_json=as_json).exit_status)


@click.command("fit")
@click.argument(
    "arguments", nargs=-1, required=True, metavar="NAME=DTYPE:DIMxDIM[@MEMORY]... | FILE.py:KERNEL NAME=DTYPE..."
)
@options.soc
@options.arch
@options.cores
@options.ub_size
@options.config
@click.option(
    "--buffers", multiple=True, metavar="[NAME=]N", help="Copies of every tile, or of one; 2 is double buffering."
)
@click.option(
    "--reserve", type=int, default=0, metavar="BYTES", help="UB to leave free, such as for a compiler's scratch."
)
@click.option(
    "--compiler",
    type=click.Choice(list(COMPILERS), case_sensitive=False),
    help="Apply this compiler's budget and default copies to the tiles.",
)
@click.option(
    "--for",
    "loops",
    multiple=True,
    metavar="CONSTANT=VALUES",
    help="Values of a Triton kernel's constant or option: 1,2,5 or 64..4096 (doubling) or 64..4096+32.",
)
@click.option("--only-kernel", is_flag=True, help="Of FILE.py, run only the definitions that the kernel needs.")
@click.option("--jobs", type=int, help="Configurations to compile at once.  [default: all cores]")
@click.option("--timeout", type=float, metavar="SECONDS", help="For the import, and for each compile.  [default: 60]")
@options.json
def command(arguments: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Say whether these tiles, or a Triton kernel, fit one core's memories, and what would.

    MEMORY is UB (the default), L1, L0A, L0B or L0C. An extent may be a name, given a value beside the
    tiles, or arithmetic such as M//2. The chip may be a whole family. Exits with 1 if they do not fit.

    \b
      npuplan fit x=float16:128x256 y=float32:128 --soc Ascend910B2 --buffers 2
      npuplan fit a=half:MxK@L0A b=half:KxN@L0B M=128 N=256 K=64 --soc Ascend910B2

    A Triton kernel is compiled by Triton-Ascend, which the extra `triton` installs. FILE.py is imported, so its
    code runs. Exits with 1 if no configuration fits, and with 2 if one has an error.

    \b
      npuplan fit gelu.py:gelu 'x=*float16' 'y=*float16' n=int32 --for BLOCK=1024..16384 --soc Ascend910B3
    """
    kernels = list(filter(names_a_kernel, arguments))
    words = [word for word in arguments if word not in kernels]
    if len(kernels) > 1:
        raise InputError(f"name one kernel, not both {kernels[0]} and {kernels[1]}")
    status = _fit_kernel(kernels[0], words, as_json, settings) if kernels else _fit_tiles(words, as_json, settings)
    if status:
        raise SystemExit(status)


@hookimpl
def npuplan_register_commands() -> list[click.Command]:
    return [command]
