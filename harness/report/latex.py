"""LaTeX that needs no package, and is plain ASCII, so that every engine compiles it."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

_LINES_A_PAGE = 35
# LaTeX sets \@nodocument to \relax once a document has begun.
_BEGIN = r"""% Compile this file by itself, or \input it into a paper.
\expandafter\ifx\csname @nodocument\endcsname\relax\def\harnessend{}\else
\documentclass{article}\begin{document}\def\harnessend{\end{document}}\fi"""

_LETTERS = dict(zip("ßæÆœŒøØłŁı", ["ss", "ae", "AE", "oe", "OE", "o", "O", "l", "L", "i"], strict=True))
_TEXT_NAMES = "backslash asciitilde asciicircum less greater bar endash emdash quoteleft quoteright quotedblleft"
_TEXT = dict(zip("\\~^<>|–—‘’“”", [*_TEXT_NAMES.split(), "quotedblright"], strict=True))  # noqa: RUF001
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
_MATHS = dict(zip("±×≤≥≈→·µ", ["pm", "times", "leq", "geq", "approx", "rightarrow", "cdot", "mu"], strict=True))
for letter in _GREEK:
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    _MATHS[letter] = name.lower() if letter.islower() else name.capitalize()
_SYMBOLS = (
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {character: f"{{\\{name}}}" for character, name in _LETTERS.items()}
    | {character: f"\\text{name}{{}}" for character, name in _TEXT.items()}
    | {character: f"\\ensuremath{{\\{name}}}" for character, name in _MATHS.items()}
    # These would join their neighbours in a ligature, or be read as a part of the line break before them.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {"`": r"\texttt{\char18}", "'": "'{}", '"': r"\texttt{\char34}", "°": r"\ensuremath{^\circ}"}
)
# By the combining character.
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327", "`'^~=u.\"rHvdc", strict=True)
)


def text(given: str) -> str:
    """Users' words, with nothing left in them that TeX would act on."""
    escaped = "".join(map(_character, unicodedata.normalize("NFC", " ".join(given.split()))))
    return re.sub("-(?=-)", "-{}", escaped)


def _character(character: str) -> str:
    """One that LaTeX's standard fonts lack is given by its number."""
    if character in _SYMBOLS or " " <= character <= "~":
        return _SYMBOLS.get(character, character)
    base, *marks = list(unicodedata.normalize("NFD", character))
    if len(marks) == 1 and base.isascii() and base.isalpha() and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    return f"{{[}}U+{ord(character):04X}{{]}}"


def paragraph(content: str) -> str:
    """In short lines, as TeX limits their length."""
    return textwrap.fill(content, 120, break_long_words=False, break_on_hyphens=False)


def table(caption: str, lines: Sequence[dict[str, str]]) -> Iterator[str]:
    """The caption and the cells are plain text. A table does not break across pages, so a long one becomes several."""
    columns = [column for column in lines[0] if any(line[column] for line in lines)]
    for start in range(0, len(lines), _LINES_A_PAGE):
        cells = [columns, *([line[column] for column in columns] for line in lines[start : start + _LINES_A_PAGE])]
        header, *body = (" & ".join(map(text, row)) + r" \\" for row in cells)
        parts = [
            r"\clearpage" * bool(start) + r"\begin{table}[htbp]\centering\small",
            f"\\caption{{{text(caption)}{' (continued)' * bool(start)}}}",
            f"\\begin{{tabular}}{{{'l' * len(columns)}}}",
            *(r"\hline", header, r"\hline", *body, r"\hline"),
            r"\end{tabular}\end{table}",
        ]
        yield "\n".join(parts)


def document(blocks: Iterable[str]) -> str:
    return "\n\n".join([_BEGIN, *blocks, r"\harnessend"]) + "\n"
