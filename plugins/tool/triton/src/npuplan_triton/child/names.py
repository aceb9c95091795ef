"""Which global names a statement of a Python file reads and writes."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_SCOPES = (*_FUNCTIONS, ast.ClassDef, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
# Methods by which a statement such as `configs.append(...)` builds a list, a dict or a set.
_BUILDING_METHODS = ("append", "extend", "insert", "remove", "pop", "update", "setdefault", "add", "sort")

_Function = ast.FunctionDef | ast.AsyncFunctionDef


def _top_level_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """The node and those in it, but not those in a scope of their own."""
    yield node
    if not isinstance(node, _SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from _top_level_nodes(child)


def _root_name(node: ast.expr) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def written_names(statement: ast.stmt) -> Iterator[str]:
    """The names that a statement binds, or whose value it changes. A star import gives "*"."""
    for node in _top_level_nodes(statement):
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            yield node.name
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            yield _root_name(node)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            method = node.value.func
            if isinstance(method, ast.Attribute) and method.attr in _BUILDING_METHODS:
                yield _root_name(method)


def read_names(node: ast.AST) -> set[str]:
    """The global names that it may read."""
    if isinstance(node, ast.Name):
        return {node.id}
    if isinstance(node, _FUNCTIONS):
        body = {name for statement in node.body for name in read_names(statement)}
        header = [node.args, *node.decorator_list, *filter(None, [node.returns])]
        return (body - _local_names(node)).union(_declared_global(node), *map(read_names, header))
    return set().union(*map(read_names, ast.iter_child_nodes(node)))


def _declared_global(function: _Function) -> set[str]:
    return {name for node in ast.walk(function) if isinstance(node, ast.Global) for name in node.names}


def _local_names(function: _Function) -> set[str]:
    nodes = [node for statement in function.body for node in _top_level_nodes(statement)]
    assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    return (assigned | parameters) - _declared_global(function)


def _called_names(statement: ast.stmt) -> list[str]:
    calls = [node for node in _top_level_nodes(statement) if isinstance(node, ast.Call)]
    return [call.func.id for call in calls if isinstance(call.func, ast.Name)]


def _written_by_calls(statement: ast.stmt, functions: Mapping[str, _Function]) -> set[str]:
    """The globals that the file's own functions write when the statement calls them, as `setup()` may."""
    written: set[str] = set()
    uncalled = dict(functions)
    waiting = _called_names(statement)
    while waiting:
        function = uncalled.pop(waiting.pop(), None)
        if function is not None:
            written |= {name for inner in function.body for name in written_names(inner)} - _local_names(function)
            waiting += [name for inner in function.body for name in _called_names(inner)]
    return written


def writers(statements: Sequence[ast.stmt]) -> dict[str, list[int]]:
    """By name, the indices of the statements that write it."""
    functions = {each.name: each for each in statements if isinstance(each, _FUNCTIONS)}
    # A test that imports a module again, or sets one of its attributes, is no part of what the kernel needs.
    imports = [node for each in statements for node in ast.walk(each) if isinstance(node, ast.Import | ast.ImportFrom)]
    imported = {name for statement in imports for name in written_names(statement)}
    indices: dict[str, list[int]] = {}
    for index, statement in enumerate(statements):
        for name in {*written_names(statement), *(_written_by_calls(statement, functions) - imported)}:
            indices.setdefault(name, []).append(index)
    return indices
