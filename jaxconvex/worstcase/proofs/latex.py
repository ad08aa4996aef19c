"""A proof as a LaTeX document. It needs only amsmath and geometry."""

import dataclasses
import re
import string

from jaxconvex.worstcase.proofs.statement import Statement
from jaxconvex.worstcase.proofs.theorem import HOW_READ
from jaxconvex.worstcase.sdp.forms import Number
from jaxconvex.worstcase.sdp.notation import Binding, Expression, Notation, exact_text

PREAMBLE = r"""\documentclass{article}
\usepackage{amsmath}
\usepackage[margin=2cm]{geometry}
\setlength{\parindent}{0pt}
\setlength{\parskip}{1ex}
\newcommand{\entry}[1]{{\parskip=1ex \leftskip=2em \hangindent=2em \raggedright #1\par}}
\begin{document}
"""

_DOCUMENT = string.Template(r"""\section*{A bound on $subject}

\textbf{The problem.} $setting

\textbf{The method.} $method

$steps

\textbf{Theorem.} On every such problem, $subject is at most $$$bound$$$roughly.

\textbf{Proof.} $reduction Each inequality below follows its weight.

$rows

$conclusion

$squares

So $$$objective \le $bound$$.

{\footnotesize $how_read\par}
\end{document}
""")


def _escaped(match: re.Match[str]) -> str:
    """In the typewriter font, each ASCII character has its own code."""
    code = ord(match[0])
    return rf"\texttt{{\char{code}}}" if 32 < code < 127 else rf"\texttt{{[U+{code:04X}]}}"


@dataclasses.dataclass(frozen=True)
class _Latex(Notation):
    def name(self, name: str) -> str:
        if name in ("beta", "mu", "rho", "sigma"):
            return f"\\{name}"
        if name == "sigma_star":
            return r"\sigma_*"
        if name == "gap":
            return r"\Delta"
        if name == "batch":
            return "b"
        return re.sub(r"^(\w)(\*?\d+|\*?i|\*)$", r"\1_{\2}", name)

    def rational(self, number: Number) -> Expression:
        text = re.sub(r"(\d+)/(\d+)", r"\\frac{\1}{\2}", exact_text(abs(number)))
        return self.signed(number, Expression(self, text))

    def text(self, words: str) -> str:
        return re.sub(r"[^ A-Za-z0-9,.:;'()+=/-]", _escaped, words)

    def quotient(self, top: Expression, bottom: Expression) -> Expression:
        if top.binding == Binding.ATOM and top.text.startswith(r"\|"):
            return self.quotient(self.number(1), bottom) * top
        return Expression(self, self.over.format(top, bottom))


LATEX = _Latex(
    times=r"{} \, {}",
    over=r"\frac{{{}}}{{{}}}",
    power="{}^{{{}}}",
    inner=r"\langle {}, {} \rangle",
    square=r"\| {} \|^2",
    at_most=r"{} \le {}",
    in_prose="${}$",
)


def document(statement: Statement) -> str:
    """`statement` is in the notation `LATEX`."""
    bound = statement.certificate.bound
    is_plain = bound.denominator <= 10_000 or "/" not in exact_text(bound)
    return PREAMBLE + _DOCUMENT.substitute(
        subject=statement.subject,
        setting=statement.setting(),
        method=statement.method(),
        steps="\n".join(map(entry, statement.steps())),
        bound=statement.bound,
        roughly="" if is_plain else f", which is about {float(bound):.7g}",
        reduction=f"{statement.reduction()} {statement.quantity_as_formula()}",
        rows=weighted_rows(statement),
        conclusion=statement.conclusion(),
        squares="\n".join(entry(f"${square}$") for square in statement.squares()),
        objective=statement.objective,
        how_read=HOW_READ,
    )


def weighted_rows(statement: Statement) -> str:
    """Each condition in use, and then its rows after their weights."""
    lines = []
    for condition, group in statement.groups():
        lines.append(f"{condition.__doc__}\n")
        lines += [entry(f"${weight}$ : \\quad ${statement.formula(row)}$") for weight, row in group]
    return "\n".join(lines)


def entry(text: str) -> str:
    """A formula on lines of its own."""
    return f"\\entry{{{text}}}"
