"""A comparison's scores as a LaTeX table, which needs the booktabs package."""

import math

import pandas as pd

_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"}
_ESCAPES |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
# After the end of a row, a bare bracket or star would be read as its argument.
_ESCAPES |= {"[": "{[}", "*": "{*}", "\n": " ", "\r": " "}


def table_of(by_env: pd.DataFrame) -> str:
    """A row for each env and a column for each agent: the mean, and half the width of its interval."""
    agents = list(by_env.agent.unique())
    cells = {(row.env, row.agent): _cell(row.mean, row.high - row.mean) for row in by_env.itertuples()}
    rows = [[_text(env), *(cells.get((env, agent), "--") for agent in agents)] for env in by_env.env.unique()]
    heading, *body = (" & ".join(row) + r" \\" for row in (["", *map(_text, agents)], *rows))
    lines = [rf"\begin{{tabular}}{{l{'r' * len(agents)}}}", r"\toprule", heading, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _text(name: object) -> str:
    return str(name).translate(str.maketrans(_ESCAPES))


def _cell(mean: float, margin: float) -> str:
    if math.isnan(mean):
        return "--"
    # Two digits of the margin, or without one, three of the mean.
    size = margin if margin > 0 else abs(mean) / 10 or 1
    decimals = min(max(1 - math.floor(math.log10(size)), 0), 6)
    return f"${mean:.{decimals}f}$" if math.isnan(margin) else rf"${mean:.{decimals}f} \pm {margin:.{decimals}f}$"
