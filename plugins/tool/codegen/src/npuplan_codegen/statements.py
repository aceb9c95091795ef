"""Host expressions as C++ statements: a value that is shared, titled or long is declared once, under a name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from npuplan.expr import CONDITIONS, Expr, Num, is_real, log2, nodes
from npuplan_codegen.cpp_printer import ATOM, PRODUCT, HostPrinter, Text, variable_name
from npuplan_codegen.names import Names

_MAX_INLINE_CHARACTERS = 80  # a longer value gets a name; our own choice, so that statements fit a line


class Statements(HostPrinter):
    """Prints expressions, and collects the declarations that they need.

    A value's *level* is the number of loops that must be open before it is known. `lines` has the statements of each
    level, and `depths` the level of each variable that a loop sets.
    """

    def __init__(self) -> None:
        super().__init__(self._name)
        self.names = Names(("sizes", "extents", "best", "cycles", "score"))
        self.depths: dict[str, int] = {}
        self.titles: dict[Num, str] = {}
        self.lines: list[list[str]] = [[]]
        self.read: set[str] = set()
        self.shared: set[Num] = set()
        self._levels: dict[Expr, int] = {}
        self._texts: dict[Expr, Text] = {}
        self._temporaries = 0

    def share(self, roots: Iterable[tuple[Num, int]]) -> None:
        """Find the values that are used twice, or in a deeper loop. Each root comes with the level that uses it."""
        uses: Counter[Num] = Counter()

        def use(value: Num, level: int) -> None:
            uses[value] += 2 if self.level(value) < level else 1  # a loop uses it again and again

        for root, level in roots:
            use(root, level)
        for node in nodes([*uses]):
            for operand in node.args:
                if isinstance(operand, Expr):
                    use(operand, self.level(node))
        self.shared = {node for node, count in uses.items() if count > 1}

    def level(self, value: Num) -> int:
        if not isinstance(value, Expr):
            return 0
        if value not in self._levels:
            if value.op == "var":
                self._levels[value] = self.depths.get(variable_name(value), 0)
            else:
                self._levels[value] = max(map(self.level, value.args))
        return self._levels[value]

    def aligns(self, quotient: Expr) -> bool:
        return quotient not in self.shared

    def operand(self, value: Num) -> Text:
        if not isinstance(value, Expr) or value.op == "var":
            return super().operand(value)
        if value not in self._texts:
            text = self.printed(value)
            if value in self.shared or value in self.titles or len(text.code) > _MAX_INLINE_CHARACTERS:
                text = self._declared(value, text)
            self._texts[value] = text
        return self._texts[value]

    def rounded(self, node: Expr) -> Text:
        """A ladder's steps share one base, whose logarithm is then taken outside their loop."""
        if node.op != "pow":
            return super().rounded(node)
        base, exponent = node.args
        if not is_real(exponent) or self.level(base) >= self.level(exponent):
            return super().rounded(node)
        logarithm = log2(base)
        self.shared.add(logarithm)
        product = f"{self.operand(logarithm).code} * {self.operand(exponent).within(PRODUCT)}"
        return Text(f"std::exp2({product})", ATOM, floating=True)

    def initialiser(self, value: Num) -> str:
        """The code of a value that is about to get its own name, and so needs no other."""
        if isinstance(value, Expr) and value.op != "var" and value not in self.shared:
            return self.printed(value).code
        return self.operand(value).code

    def given(self, sizes: Mapping[str, str]) -> list[str]:
        """Declarations of the sizes that were read. `sizes` has each one's member of the struct `Sizes`."""
        return [
            f"const double {self.names(name)} = sizes.{member};" for name, member in sizes.items() if name in self.read
        ]

    def _name(self, name: str) -> str:
        self.read.add(name)
        return "STOCK" if name == "is_stock" else self.names(name)

    def _declared(self, value: Expr, text: Text) -> Text:
        if value not in self.titles:
            self._temporaries += 1
        name = self.names(value, self.titles.get(value, f"t{self._temporaries}"))
        is_condition = value.op in CONDITIONS
        cpp_type = "bool" if is_condition else "double"
        self.lines[self.level(value)].append(f"const {cpp_type} {name} = {text.code};")
        return Text(name, ATOM, floating=not is_condition)
