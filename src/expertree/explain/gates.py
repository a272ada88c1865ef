"""The tree as an outline, with a rule for each branch and a measure of how faithful it is."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from expertree.core.tree import Tree
from expertree.engine.rows import Rows
from expertree.explain.equations import Equation, gate_equations
from expertree.explain.fitted import FittedModel
from expertree.explain.rules import Leaf, Variable, partitions, shortened, variables_of
from expertree.explain.sample import Sample
from expertree.explain.words import expert_names, percent

MIN_GAIN = 0.01
"""A longer rule must agree with its gate on this much more of the rows for each further case."""

NEVER, SELDOM = "never the likeliest", "seldom the likeliest"


@dataclass(frozen=True)
class Branch:
    """One child of a gate. A row counts as far as it reaches that gate."""

    path: tuple[int, ...]
    experts: range
    """The experts under it, counted from 0."""
    share: float | None = None
    """Its mean probability over all rows."""
    rule: str | None = None
    """When it is the gate's likeliest child."""
    precision: float | None = None
    """Among the rows that the rule names, the share for which it is the likeliest."""
    recall: float | None = None
    """Among the rows for which it is the likeliest, the share that the rule names."""
    equation: Equation | None = None
    """The exact score of a linear gate, against its first child."""

    @property
    def name(self) -> str:
        return expert_names(self.experts)

    @property
    def faithfulness(self) -> str:
        if self.precision is None or self.recall is None:
            return ""
        return f"right {percent(self.precision)}, covers {percent(self.recall)}"

    def __str__(self) -> str:
        share = "" if self.share is None else f" ({percent(self.share)})"
        return f"{self.name}{share}" + (f": {self.rule}" if self.rule else "")


def branches_of(fitted: FittedModel, sample: Sample | None) -> list[Branch]:
    """Every branch, depth first. Without rows, only gates that see a single column get rules."""
    tree: Tree = fitted.architecture.tree
    equations = gate_equations(fitted)
    branches = [
        Branch(path, leaves, equation=equations.get(edge))
        for edge, (path, _, leaves) in enumerate(tree.nodes[1:])
    ]
    if rows := sample or _whole_range(fitted):
        branches = list(_with_rules(branches, rows))
    if sample is None:
        known = fitted.expert_weights
        for edge, branch in enumerate(branches):
            share = None if known is None else float(known[branch.experts].sum())
            branches[edge] = replace(branch, share=share, precision=None, recall=None)
    return sorted(branches, key=lambda branch: branch.path)


def gate_variables(sample: Sample) -> list[Variable]:
    fitted = sample.fitted
    used = fitted.columns_behind(fitted.architecture.gate_inputs)
    return variables_of(fitted.columns, sample.values, used)


def _with_rules(branches: list[Branch], sample: Sample) -> Iterator[Branch]:
    tree, variables = sample.fitted.architecture.tree, gate_variables(sample)
    reach = sample.prior @ tree.below_edge.T * sample.weight[:, None]
    for edges in tree.gates:
        weight, likeliest = reach[:, edges].sum(axis=1), reach[:, edges].argmax(axis=1)
        cases = _cases(variables, likeliest, weight, len(edges))
        rules = _rules(cases)
        for child, edge in enumerate(edges):
            branch = replace(branches[edge], share=float(reach[:, edge].sum()))
            chosen = weight * (likeliest == child)
            if child not in cases:
                yield replace(branch, rule=SELDOM if chosen.sum() > 1e-9 else NEVER)
                continue
            named = np.any([leaf.holds for leaf in cases[child]], axis=0)
            both = float(chosen[named].sum())
            precision, recall = both / weight[named].sum(), both / chosen.sum()
            yield replace(branch, rule=rules[child], precision=precision, recall=recall)


def _cases(
    variables: list[Variable], likeliest: np.ndarray, weight: np.ndarray, n_children: int
) -> dict[int, list[Leaf]]:
    """For each child that the rules ever choose, the cases in which they do."""
    if not weight.any():
        return {}
    Y, weight = np.eye(n_children)[likeliest], weight / weight.sum()

    def worth(leaves: list[Leaf]) -> float:
        agreement = sum((weight * leaf.holds @ Y).max() for leaf in leaves)
        return agreement - MIN_GAIN * len(leaves)

    cases: dict[int, list[Leaf]] = {}
    for leaf in max(partitions(variables, Y, weight, min(n_children + 4, 32)), key=worth):
        cases.setdefault(int((weight * leaf.holds @ Y).argmax()), []).append(leaf)
    return {child: shortened(leaves) for child, leaves in cases.items()}


def _rules(cases: dict[int, list[Leaf]]) -> dict[int, str]:
    """The cases in words. The child with the most of them takes whatever the others leave."""

    def either(leaves: list[Leaf]) -> str:
        is_mixed = len(leaves) > 1 and any(len(leaf.conditions) > 1 for leaf in leaves)
        return " or ".join(f"({leaf})" if is_mixed else str(leaf) for leaf in leaves)

    rules = {child: either(leaves) for child, leaves in cases.items()}
    if len(rules) == 1:
        return dict.fromkeys(rules, "the usual choice")
    if several := [child for child in cases if len(cases[child]) > 1]:
        rules[max(several, key=lambda child: len(rules[child]))] = "all other rows"
    return rules


def _whole_range(fitted: FittedModel) -> Sample | None:
    """Made-up rows that run through the one column that the gates see, if there is only one."""
    used, encoder = fitted.columns_behind(fitted.architecture.gate_inputs), fitted.model.encoder
    if len(used) != 1 or np.isnan(low := encoder.low[used[0]]):
        return None
    high, has_labels = (
        encoder.high[used[0]],
        fitted.columns[used[0]].kind in ("category", "boolean"),
    )
    cells = np.arange(low, high + 1) if has_labels else np.linspace(low, high, 1001)
    values = np.full((len(cells), len(fitted.columns)), np.nan)
    values[:, used[0]] = cells
    return Sample(fitted, Rows(values), np.arange(len(cells)), len(cells))
