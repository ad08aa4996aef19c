"""A theorem and its proof in words and formulas, ready to be laid out in any notation."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from jaxconvex.worstcase.classes.estimation import Estimation
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.classes.points import FEASIBLE_STAR, STAR
from jaxconvex.worstcase.proofs.certificates import Certificate
from jaxconvex.worstcase.proofs.notation import Expression, Notation
from jaxconvex.worstcase.sdp.forms import Row, square


@dataclasses.dataclass(frozen=True)
class Statement:
    """Each part is given in `notation`."""

    theorem: Estimation
    family: ProblemClass
    quantity: str
    certificate: Certificate
    notation: Notation

    @property
    def subject(self) -> str:
        """What is bounded, such as "the expected excess risk"."""
        return (
            f"the expected {self.quantity}" if self.theorem.points.draws else f"the {self.quantity}"
        )

    @property
    def bound(self) -> Expression:
        return self.notation.number(self.certificate.bound)

    @property
    def objective(self) -> Expression:
        return self.theorem.objective.read(self.notation.meaning)

    @property
    def constants(self) -> dict[str, Any]:
        """Those that the theorem speaks of."""
        text = " ".join(part.assumption for part in self.theorem.parts)
        return {name: v for name, v in self.theorem.constants.items() if f"{{{name}}}" in text}

    def setting(self) -> str:
        """The assumptions."""
        *others, composite = (part.assumption for part in self.theorem.parts)
        sentences = ["The mean loss is {f}, in any dimension.", composite]
        if self._has_penalty_values and self.family.constrained:
            term = "infinite off" if self.family.penalty else "the indicator of"
            sentences.append(
                f"That function is {term} a closed convex domain, which holds the start."
            )
        sentences += others
        if not self.family.holds_off_domain:
            sentences.append("What is said of {f} need hold on the domain only.")
        values = [self._inline(self._equation(*item)) for item in self.constants.items()]
        return f"{self.notation.prose(' '.join(sentences))} Here {', '.join(values)}."

    def method(self) -> str:
        """What the names mean."""
        points = self.theorem.points
        sentences = [
            f"The method starts at {{{points.start.x}}}, and returns {{{points.answer.x}}}.",
            "At {xi}, {f} has the value {fi} and the subgradient {gi}, and likewise at {x*}.",
        ]
        if points.draws:
            sentences.append("A draw returns such a subgradient plus its noise {ei}.")
        if points.steps and self.family.penalty:
            sentences.append("The proximal step of {h} from {yi} is {pi}, where {h} is {hi}.")
        elif points.steps:
            sentences.append("The projection of {yi} on the domain is {pi}.")
        if self._has_penalty_values and not self.family.penalty:
            sentences.append("There, {h} has the value {hi}.")
        if points.run.for_vectors:
            sentences.append("It was read for weights that are vectors.")
        return self.notation.prose(" ".join(sentences))

    def definitions(self) -> Iterator[tuple[str, Expression]]:
        """Each point that is not an unknown itself, in the order in which the method makes them."""
        points = self.theorem.points
        made = {t.x: t.g for t in points.triples} | {step.y: step.x for step in points.steps}
        for name in sorted(made, key=lambda name: points.unknowns.index(made[name])):
            if name not in points.unknowns:
                terms = zip(points.defined[name], points.unknowns, strict=True)
                yield name, self.notation.combination(terms)

    def steps(self) -> list[str]:
        """The definitions as equations, with the size of each proximal step."""
        sizes = {step.y: step.size for step in self.theorem.points.steps if step.size}
        lines = []
        for name, combination in self.definitions():
            size = (
                f" (size {self._inline(self.notation.number(sizes[name]))})"
                if name in sizes
                else ""
            )
            lines.append(self._inline(self._equation(name, combination)) + size)
        return lines

    def reduction(self) -> str:
        """What is taken without loss of generality."""
        zeros = [STAR.x, STAR.f, FEASIBLE_STAR.h] if self._has_penalty_values else [STAR.x, STAR.f]
        equations = ", ".join(self._inline(self._equation(name, 0)) for name in zeros)
        sentences = [
            self.notation.prose(self.theorem.composite.reduction),
            f"Shifting the problem shifts the whole run alike, so we may take {equations}.",
        ]
        if self.theorem.composite.is_level:
            sentences.append(f"At the minimiser, {self._inline(self._equation(STAR.g, 0))}.")
        objective = self._inline(self.objective)
        is_mean = len(self.theorem.goal().values) > 2
        how = "at most {}, by Jensen's inequality" if is_mean else "{}"
        sentences.append(f"The {self.quantity} is {how.format(objective)}.")
        return " ".join(sentences).strip()

    def groups(self) -> Iterator[tuple[Callable[..., Any], list[tuple[Expression, Row]]]]:
        """Each condition in use, with its rows and their weights."""
        weights = self.certificate.weights
        rows = [row for key, row in self.theorem.rows.items() if key in weights]
        order = list(dict.fromkeys(row.condition for row in rows))
        rows.sort(key=lambda row: order.index(row.condition))
        for condition, group in itertools.groupby(rows, lambda row: row.condition):
            yield condition, [(self.notation.number(weights[row.key]), row) for row in group]

    def formula(self, row: Row) -> str:
        """A row as it is used."""
        return self.notation.statement(row.read(self.notation.meaning))

    def squares(self) -> list[Expression]:
        """Those that the weighted sum leaves."""
        squares, notation = self.certificate.squares, self.notation
        terms = (zip(line, self.theorem.unknowns, strict=True) for line in squares.lines)
        norms = (square(notation.combination(line)) for line in terms)
        pairs = zip(squares.factors, norms, strict=True)
        return [notation.number(factor) * norm for factor, norm in pairs]

    def conclusion(self) -> str:
        """What the weighted sum comes to. The squares follow it."""
        total = self.objective + self.notation.meaning("S")
        relation = self._inline(self.notation.at_most.format(total, self.bound))
        remainder = self.notation.prose("{S}")
        sentences = [
            "Multiply each by its weight, add them, and put in the method's points.",
            f"The result is {relation}, where {remainder} is a quadratic form.",
        ]
        if not self.certificate.squares.lines:
            sentences.append("That form is 0.")
        elif self.certificate.is_whole:
            sentences.append("It is the sum of these squares:")
        else:
            sentences.append(
                "Take these squares from it, and what is left is diagonally dominant once the "
                "vectors are scaled by powers of ten, and so is not negative:"
            )
        return " ".join(sentences)

    @property
    def _has_penalty_values(self) -> bool:
        return "{h}" in self.theorem.composite.assumption

    def _equation(self, name: str, value: Any) -> str:
        return self.notation.equal.format(*map(self.notation.meaning, (name, value)))

    def _inline(self, formula: Any) -> str:
        return self.notation.in_prose.format(formula)
