"""A table as CSV, Markdown and LaTeX. In each, users' text stays text."""

import csv
import re
from typing import Any

from rllib_ext.report.table import Cell, Table

_ROWS_ON_A_PAGE = 45
_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # at the start of a row, these two would be read as part of the command before
    "*": "{*}",
    "±": r"$\pm$",
    "−": "$-$",
    "–": "--",
    "…": r"\dots{}",
    "α": r"$\alpha$",
    "γ": r"$\gamma$",
    "η": r"$\eta$",
}


def to_csv(table: Table) -> str:
    """Numbers at full precision."""
    frame = table.frame.map(_defused).rename(columns=_defused)
    return str(frame.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"))


def to_markdown(table: Table) -> str:
    def line(cells: list[Cell]) -> str:
        texts = [f"**{_markdown(cell.text)}**" if cell.bold else _markdown(cell.text) for cell in cells]
        return f"| {' | '.join(texts)} |"

    lines = [f"**{_markdown(table.title)}.** {_markdown(table.caption)}", "", line(_headers(table))]
    lines.append("|" + "".join("---:|" if column.numeric else "---|" for column in table.columns))
    lines += [line(row) for block in table.blocks for row in block]
    return "\n".join(lines) + "\n"


def to_latex(table: Table) -> str:
    """A bare table, to be input where the paper's own float and caption are."""

    def line(cells: list[Cell]) -> str:
        texts = [rf"\textbf{{\boldmath {_latex(c.text)}}}" if c.bold else _latex(c.text) for c in cells]
        return " & ".join(texts) + r" \\"

    long = len(table.rows) > _ROWS_ON_A_PAGE
    environment = "longtable" if long else "tabular"
    alignment = "".join("r" if column.numeric else "l" for column in table.columns)
    lines = [
        f"% {_latex(table.title)}. {_latex(table.caption)}",
        rf"% Needs \usepackage{{booktabs{',longtable' if long else ''}}}",
        rf"\begin{{{environment}}}{{{alignment}}}",
        r"\toprule",
        line(_headers(table)),
        r"\midrule\endhead" if long else r"\midrule",
        "\n\\midrule\n".join("\n".join(map(line, block)) for block in table.blocks),
        r"\bottomrule",
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"


def _headers(table: Table) -> list[Cell]:
    return [Cell(column.header) for column in table.columns]


def _defused(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    return f"'{value}" if isinstance(value, str) and re.match(r"[\t\r\n]|\s*[=+\-@]", value) else value


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))


def _latex(text: str) -> str:
    """ASCII only, since pdfLaTeX stops at a character that it has no glyph for."""
    escaped = (
        _LATEX.get(character, character if " " <= character <= "~" else f"{{[}}U+{ord(character):04X}]")
        for character in re.sub(r"\s+", " ", text)
    )
    return "".join(escaped)
