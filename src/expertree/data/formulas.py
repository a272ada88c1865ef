"""From a formula to features. formulaic parses it into terms, and nothing in it is ever run."""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from expertree.data import splines
from expertree.data.dataset import Dataset
from expertree.data.encoding import Encoder, Feature
from expertree.data.expressions import FUNCTIONS, Expression, columns_in, evaluate
from expertree.data.profile import Profile
from expertree.data.schema import UNSEEN, only_count
from expertree.data.tables import labels_of
from expertree.limits import check_limit
from expertree.printing import level_name, listed, quoted

_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_COMPARISONS = {
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Eq: "==",
    ast.Gt: "<",
    ast.GtE: "<=",
    ast.NotEq: "==",
}
_BASES: dict[str, Callable[..., list[Expression]]] = {
    "bs": splines.b_splines,
    "cr": splines.natural_splines,
    "poly": splines.polynomials,
}

Named = tuple[str, Expression]
Inputs = tuple[tuple[int, ...], ...]
"""The positions of the experts' features, and of the gates'."""


@dataclass(frozen=True)
class Formulas:
    """What the experts and the gates see: for each, a formula, or else some columns or None."""

    formulas: tuple[str | None, str | None]
    columns: tuple[Any, Any]

    def on_its_columns(self, dataset: Dataset) -> Dataset:
        """Columns that nothing uses are neither read, nor asked for later."""
        labels, targets = next(dataset.map(lambda some: (labels_of(some.X), some.target_names)))
        if self.formulas[0] is None or only_count(labels):
            return dataset
        used = names_in([t for f in self.formulas if f for t in terms_of(f, labels, targets)])
        used |= {
            labels[c] if isinstance(c, int) else c for c in np.array(self.columns[1], object).flat
        }
        unused = dataset.partitions.index_columns | (
            set(labels) - used if used & set(labels) else set()
        )
        return replace(dataset, partitions=dataset.partitions._replace(index_columns=unused))

    def encoder(self, profile: Profile, plain: Encoder) -> tuple[Encoder, Inputs]:
        """The features of both, and the positions of each one's. Gates default to the columns."""
        sides: list[list[Feature]] = []
        for formula, columns in zip(self.formulas, self.columns, strict=True):
            if formula is None:
                if columns is None and sides:
                    columns = list({j for feature in sides[0] for j in feature.columns})
                inputs = plain.inputs_of(columns)
                sides.append(
                    [*plain.features] if inputs is None else [plain.features[j] for j in inputs]
                )
                continue
            if columns is not None:
                raise ValueError("Give a formula or a list of features, but not both for one part.")
            terms = terms_of(formula, profile.schema.names, profile.target_names)
            # A category with many levels keeps its code, unless it is written C(name).
            codes = {ast.dump(ast.Name(code.name)): code for code in plain.codes}
            alone = [codes.get(ast.dump(term[0])) if len(term) == 1 else None for term in terms]
            terms = [term for term, code in zip(terms, alone, strict=True) if not code]
            own = [*features_of(terms, profile), *filter(None, alone)]
            used = {j for feature in own for j in feature.columns}
            sides.append(own + [f for f in plain.features if f.rule == "gap" and f.column in used])
        features = list(dict.fromkeys([*sides[0], *sides[1]])) or plain.features[:1]
        positions = tuple(tuple(sorted({*map(features.index, side)})) for side in sides)
        return Encoder.scaling(profile, plain.style, features), positions


def terms_of(
    formula: object, columns: Sequence[str], targets: Sequence[str]
) -> list[list[ast.expr]]:
    """Each term but the intercept, as its factors."""
    from formulaic import Formula
    from formulaic.errors import FormulaicError

    if not isinstance(formula, str):
        raise ValueError(f"A formula must be text, such as 'age * sex', not {formula!r}.")
    left, _, right = formula.rpartition("~")
    if left.strip(" `") and [left.strip(" `")] != list(targets or ["y"]):
        raise ValueError(
            f"The formula's left side must be the target's name or empty, not {left!r}."
        )
    try:
        terms = list(Formula(right, _context={"__formulaic_variables_available__": columns}))
        if "1" not in terms:
            raise ValueError(
                f"Experts and gates always have an intercept, which {right!r} removes."
            )
        return [[_tree(factor) for factor in term.factors] for term in terms if term != "1"]
    except (FormulaicError, SyntaxError, AttributeError) as error:
        raise ValueError(
            f"The formula {right!r} cannot be read: {str(error).splitlines()[0]}"
        ) from error


def names_in(terms: list[list[ast.expr]]) -> set[str]:
    """All that may be the name of a column."""
    nodes = (node for term in terms for factor in term for node in ast.walk(factor))
    return {
        node.id if isinstance(node, ast.Name) else str(node.value)
        for node in nodes
        if isinstance(node, ast.Name | ast.Constant)
    }


def features_of(terms: list[list[ast.expr]], profile: Profile) -> Iterator[Feature]:
    """A category drops its reference level where the term without it is in the formula too."""
    compiler = _Compiler(profile)
    present = {frozenset(map(ast.dump, term)) for term in [[], *terms]}
    for term in terms:
        own = frozenset(map(ast.dump, term))
        choices = [compiler.factor(one, own - {ast.dump(one)} in present) for one in term]
        check_limit("columns", int(np.prod([len(one) for one in choices])), " in one term")
        for parts in product(*choices):
            names, factors = zip(*parts, strict=True)
            yield compiler.feature(":".join(names), reduce(lambda a, b: ("*", a, b), factors))


def _tree(factor: Any) -> ast.expr:
    if factor.eval_method.value == "lookup":
        return ast.Name(factor.expr)
    return ast.parse(
        re.sub("`([^`]*)`", lambda name: f"Q({name[1]!r})", factor.expr), mode="eval"
    ).body


@dataclass(frozen=True)
class _Compiler:
    profile: Profile

    def feature(self, name: str, expression: Expression) -> Feature:
        """A plain one wherever that will do."""
        if not (columns := columns_in(expression)):
            raise ValueError(f"The term {quoted(name)} uses no column.")
        plain = Feature(name, columns[0])
        if expression == ("column", plain.column):
            return plain
        for code in range(len(self.profile.schema.columns[plain.column].levels)):
            if expression == _is_level(plain.column, code):
                return replace(plain, rule="level", level=code)
        return replace(plain, rule="formula", expression=expression)

    def factor(self, node: ast.expr, has_reference: bool) -> list[Named]:
        name, function, arguments, options = _text(node), *_call(node)
        if function in _BASES and arguments:
            x = self.number(arguments[0])
            try:
                settings = [*map(ast.literal_eval, arguments[1:])]
                options = {key: ast.literal_eval(value) for key, value in options.items()}
                basis = _BASES[function](x, self._values(x), *settings, **options)
            except (TypeError, ValueError) as error:
                raise ValueError(f"The term {quoted(name)} cannot be used: {error}") from error
            return [(f"{name}[{n}]", one) for n, one in enumerate(basis, start=1)]
        inner = arguments[0] if function == "C" and arguments else node
        if function != "C" and not self._labels(inner):
            return [(name, self.number(node))]
        levels, choices = (
            self._levels(inner),
            [*arguments[1:], *options.values()] * (function == "C"),
        )
        reference = _reference(choices, list(levels), name)
        kept = (level for level in levels if not (has_reference and level == reference))
        return [(f"{_text(inner)}={level}", levels[level]) for level in kept]

    def number(self, node: ast.expr) -> Expression:
        function, arguments, options = _call(node)
        match node:
            case ast.Constant(value=int() | float() as value):
                return float(value)
            case _ if (j := self._column(node)) is not None:
                if self._labels(node):
                    raise ValueError(f"Column {quoted(_text(node))} holds labels, and no numbers.")
                return "column", j
            case ast.UnaryOp(op=ast.USub()):
                return "-", 0.0, self.number(node.operand)
            case ast.BinOp() if type(node.op) in _ARITHMETIC:
                return _ARITHMETIC[type(node.op)], self.number(node.left), self.number(node.right)
            case ast.Compare(ops=[test], comparators=[other]) if type(test) in _COMPARISONS:
                return self._comparison(node.left, test, other)
            case ast.Call() if (
                function in ("I", "center", "scale", "standardize")
                and len(arguments) == 1
                and not options
            ):
                x = self.number(arguments[0])
                if function == "I":
                    return x
                values = self._values(x)
                spread = 1 if function == "center" else values.std(ddof=function == "scale")
                return "/", ("-", x, float(values.mean())), float(spread)
            case ast.Call() if (
                function in FUNCTIONS
                and not options
                and len(arguments) == 1 + function.endswith("imum")
            ):
                return function, *map(self.number, arguments)
        allowed = [*FUNCTIONS, "I", "C", "center", "scale", *_BASES]
        raise ValueError(
            f"A formula cannot hold {quoted(_text(node))}. It has arithmetic and "
            f"{', '.join(allowed)}."
        )

    def _comparison(self, left: ast.expr, test: ast.cmpop, right: ast.expr) -> Expression:
        found: Expression
        if self._labels(left) and isinstance(test, ast.Eq | ast.NotEq):
            levels = self._levels(left)
            found = levels[_reference([right], list(levels), _text(left))]
        else:
            pair = self.number(left), self.number(right)
            found = (
                _COMPARISONS[type(test)],
                *pair[:: -1 if isinstance(test, ast.Gt | ast.GtE) else 1],
            )
        return ("-", 1.0, found) if isinstance(test, ast.NotEq) else found

    def _column(self, node: ast.expr) -> int | None:
        if not isinstance(node, ast.Name) and _call(node)[0] != "Q":
            return None
        return self.profile.schema.positions_of([_text(node)])[0]

    def _labels(self, node: ast.expr) -> bool:
        j = self._column(node)
        return j is not None and self.profile.schema.columns[j].kind == "category"

    def _levels(self, node: ast.expr) -> dict[str, Expression]:
        """The indicator of each level. For a level that training did not see, all are gaps."""
        if self._labels(node) and (j := self._column(node)) is not None:
            return {
                level: _is_level(j, code)
                for code, level in enumerate(self.profile.schema.columns[j].levels)
            }
        values = np.unique(self._values(x := self.number(node))).tolist()
        check_limit("levels of a number in a formula", len(values))
        is_known = "sum", *(("==", x, value) for value in values)
        return {level_name(value): ("if", is_known, ("==", x, value)) for value in values}

    def _values(self, x: Expression) -> np.ndarray:
        with np.errstate(all="ignore"):
            values = np.ravel(evaluate(x, self.profile.values.T))
        return values[np.isfinite(values)]


def _is_level(column: int, code: int) -> Expression:
    cells = "column", column
    return "if", ("<", float(UNSEEN), cells), ("==", cells, float(code))


def _call(node: ast.expr) -> tuple[str, list[ast.expr], dict[Any, Any]]:
    if not isinstance(node, ast.Call):
        return "", [], {}
    return (
        re.sub(r"^(np|numpy)\.", "", ast.unparse(node.func)),
        node.args,
        {k.arg: k.value for k in node.keywords},
    )


def _text(node: ast.expr) -> str:
    function, arguments, _ = _call(node)
    return (
        str(getattr(arguments[0], "value", ""))
        if function == "Q" and arguments
        else ast.unparse(node)
    )


def _reference(choices: list[ast.expr], levels: list[str], term: str) -> str:
    """The level that `Treatment("x")`, `contr.treatment("x")` or a bare "x" names, or the first."""
    if not choices:
        return levels[0] if levels else ""
    function, arguments, options = _call(choices[0])
    named = [*arguments, *options.values()] if function.lower().endswith("treatment") else choices
    label = (
        level_name(getattr(named[0], "value", None)) if len(named) == len(choices) == 1 else None
    )
    if label not in levels:
        raise ValueError(
            f"{quoted(term)} must name one of its levels, {listed(map(quoted, levels))}."
        )
    return label
