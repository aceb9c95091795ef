"""`npuplan emit`."""

from typing import Any

import click

from npuplan import hookimpl
from npuplan.cli import options
from npuplan.cli.options import problem
from npuplan_codegen.forms import DEFAULT_FORM, FORMS
from npuplan_codegen.package import emit
from npuplan_codegen.torch_form.signature import DEFAULT_NAMESPACE


@click.command("emit")
@click.argument("arguments", nargs=-1, metavar="OP TENSOR...")
@click.option("-o", "--output", required=True, metavar="DIR", help="The package's folder.")
@click.option("--expr", help="Emit a formula; the arguments are then NAME=TENSOR.")
@click.option(
    "--form",
    type=click.Choice(list(FORMS)),
    default=DEFAULT_FORM,
    show_default=True,
    help="project: for CANN's ops-nn repository. torch: a PyTorch operator for pip, and a stand-alone program.",
)
@click.option("--namespace", help=f"The torch form's namespace in torch.ops; by default {DEFAULT_NAMESPACE}.")
@click.option("--name", help="The operator type to register, such as AddCustom; by default the operator's own.")
@options.target
@options.attrs
@options.tiling
@options.cache
@click.option("--force", is_flag=True, help="Replace files that exist.")
@options.json
def command(arguments: tuple[str, ...], as_json: bool, **emit_options: Any) -> None:
    """Write an operator's Ascend C kernel, host tiling code and binding.

    -1 marks an extent given at run time. A tensor may list several dtypes, as in float16,bfloat16:-1x4096.
    """
    op, inputs = problem(arguments, emit_options["expr"])
    package = emit(op, inputs, **emit_options)
    if as_json:
        options.print_json(package.to_json())
    else:
        click.echo(package)


@hookimpl
def npuplan_register_commands() -> list[click.Command]:
    return [command]
