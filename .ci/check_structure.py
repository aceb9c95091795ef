"""Checks the layout's rules: who imports whom, who depends on whom, and what the source may not contain."""

import ast
import re
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from hatch_build import first_party, plugin_folders, project_table  # noqa: E402

CORE = ROOT / "core/src/npuplan"
LIBRARY = "npuplan_ascendc"
SOURCE_TOOL = "npuplan_source"  # a second front end of the simulator, so it imports that tool
FAMILY_PREFIX = "npuplan_family_"  # a model family is made of the model tool's parts, so it imports that tool

PUBLIC_MODULES = (
    "attention",
    "attention_golden",
    "attention_grad",
    "builder",
    "calls",
    "collectives",
    "dtypes",
    "expr",
    "formats",
    "fusion",
    "golden",
    "graph",
    "grouped",
    "indexed",
    "instruction",
    "microscaling",
    "operator",
    "paradigm",
    "planning",
    "pricing",
    "primitives",
    "profile_rows",
    "program",
    "ranking",
    "registry",
    "sampling",
    "tensor",
    "testing",
    "timing",
    "tools",
    "vector",
)
# The highest layer first. A layer imports only those after it; modules between bars do not import each other.
CORE_LAYERS = (
    "__main__",
    "cli",
    " | ".join(PUBLIC_MODULES),
    "api | op_library",
    "formula | authoring",
    "search",
    "target",
    "plugins",
    "hardware",
    "ir | hookspecs",
    "configs",
    "quick_check",
    "files",
    "errors",
)
LIBRARY_LAYERS = ("paradigms", "stock", "simt", "tiles", "lowering", "isa", "cost")
PRIVATE_LIBRARY_LAYERS = ("paradigms", "stock", "simt")
# The five float-status operators have kernels of their own, and share the parts.
FLOAT_STATUS_IMPORTS = f"* -> {LIBRARY}.paradigms.float_status"
PRIVATE_CORE_MODULE = re.compile(
    r"npuplan\.(api|formula|ir|op_library|plugins|search)(\.|$)|npuplan\.(authoring|hardware|target)\.[a-z]|npuplan\.cli\.(?!loops|options|sources)"
)

CHIP_NAME = re.compile(r"Ascend\d|Kirin|\b(1001|2002|2201|3002|3003|3113|3510|5102|9201|9202)\b")
UNFORMATTED = re.compile(r"# *fmt: *(skip|off)")
UNTYPED_TOOL = re.compile(r"\.tool\(")
TOOL_LOADERS = (CORE / "__init__.py", CORE / "plugins/tools.py")


def contract(name: str, kind: str, **options: str | Iterable[str]) -> str:
    """One section of import-linter's configuration."""
    lines = [f"[importlinter:contract:{name}]", f"name = {name}", f"type = {kind}"]
    for option, value in options.items():
        text = value if isinstance(value, str) else "".join(f"\n    {each}" for each in value)
        lines.append(f"{option} = {text}")
    return "\n".join(lines)


def contracts(plugins: list[str]) -> Iterator[str]:
    others = [name for name in plugins if name != LIBRARY]
    paradigms = ROOT / f"plugins/ascendc/src/{LIBRARY}/paradigms"
    families = [f"{LIBRARY}.paradigms.{init.parent.name}" for init in sorted(paradigms.glob("*/__init__.py"))]
    private = [f"{LIBRARY}.{layer}" for layer in PRIVATE_LIBRARY_LAYERS]
    on_tools = [SOURCE_TOOL, *(name for name in others if name.startswith(FAMILY_PREFIX))]
    independent = [name for name in others if name not in on_tools]
    layers = [" | ".join(on_tools), " | ".join(independent), LIBRARY, "npuplan"]
    yield contract("Layers of distributions", "layers", layers=layers)
    yield contract("Layers of the core", "layers", containers="npuplan", layers=CORE_LAYERS, exhaustive="true")
    yield contract("Layers of Ascend C", "layers", containers=LIBRARY, layers=LIBRARY_LAYERS, exhaustive="true")
    yield contract("No paradigm imports another", "independence", modules=families)
    yield contract(
        "Only the library is public",
        "forbidden",
        source_modules=others,
        forbidden_modules=private,
        ignored_imports=FLOAT_STATUS_IMPORTS,
    )
    yield contract("No cycles", "acyclic_siblings", ancestors=["npuplan", *plugins])


def import_faults() -> list[str]:
    """The plugins are filled in from the tree, so a new one is covered from its first commit."""
    plugins = [init.parent.name for folder in plugin_folders(ROOT) for init in folder.glob("src/*/__init__.py")]
    roots = "\n    ".join(["root_packages =", "npuplan", *plugins])
    header = f"[importlinter]\nexclude_type_checking_imports = True\n{roots}"
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch, "contracts.ini")
        config.write_text("\n\n".join([header, *contracts(plugins)]))
        linter = Path(sysconfig.get_path("scripts"), "lint-imports")  # its environment need not be on the PATH
        broken = subprocess.run([linter, "--no-cache", "--no-logo", config], check=False).returncode
    return ["an import contract is broken; see above"] if broken else []


def dependency_faults() -> Iterator[str]:
    """The others are on no index, and pip does not see their bundled copies."""
    for folder in plugin_folders(ROOT):
        if set(filter(first_party, project_table(folder)["dependencies"])) != {"npuplan"}:
            yield f"{folder.relative_to(ROOT)} must depend on npuplan and on no other first-party distribution"


def imported_modules(source: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module in ("npuplan", "npuplan.cli"):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module


def source_faults(path: Path) -> Iterator[str]:
    source = path.read_text("utf-8")
    if UNFORMATTED.search(source):
        yield "turns the formatter off; let it lay the code out"
    if UNTYPED_TOOL.search(source) and path not in TOOL_LOADERS:
        yield "loads a tool with no type; use npuplan.tools.Tool"
    if path.is_relative_to(CORE):
        for name in CHIP_NAME.finditer(source):
            yield f"names the chip {name[0]}"
    else:
        for module in sorted(set(filter(PRIVATE_CORE_MODULE.match, imported_modules(source)))):
            yield f"imports the private {module}; take the name from a public module"


def main() -> list[str]:
    folders = [CORE, *(folder / "src" for folder in plugin_folders(ROOT)), *ROOT.glob("examples/*/src")]
    sources = sorted(path for folder in folders for path in folder.rglob("*.py"))
    in_sources = [f"{path.relative_to(ROOT)} {fault}" for path in sources for fault in source_faults(path)]
    return [*import_faults(), *dependency_faults(), *in_sources]


if __name__ == "__main__":
    sys.exit("\n".join(main()) or 0)
