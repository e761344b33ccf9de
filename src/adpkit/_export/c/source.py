"""Tapes, numbers and users' text as pieces of C."""

import re
import textwrap
from collections import Counter
from collections.abc import Sequence

import numpy as np

from adpkit._errors import InputError
from adpkit._export.operations import VOCABULARY
from adpkit._native.tape import Tape

_LONGEST_INLINE = 40  # Characters. A longer expression gets a variable, even if it is used once.


def literal(value: float, single: bool) -> str:
    """The shortest text that gives back ``value`` exactly."""
    if not np.isfinite(value):
        return "NAN" if np.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
    if not single:
        return repr(float(value))
    if abs(value) > float(np.finfo(np.float32).max):
        raise InputError(f'The constant {value:g} does not fit a float; use precision="double", or other units.')
    return f"{np.float32(value)!s}f"


def statements(tape: Tape, inputs: Sequence[str], single: bool) -> tuple[list[tuple[str, str]], list[str]]:
    """Variables with their expressions, in order, and an expression for each of the tape's outputs."""
    uses = _uses(tape)
    variables: list[tuple[str, str]] = []
    texts: dict[int, str] = {}
    for index in sorted(uses):
        operation, operands, detail = tape.nodes[index]
        if operation == "input":
            text = inputs[detail]
        elif operation == "const":
            text = literal(detail, single)
            text = f"({text})" if text.startswith("-") else text
        else:
            text = VOCABULARY[operation].c.format(a=texts[operands[0]], b=texts[operands[-1]], f="f" * single)
            if uses[index] > 1 or len(text) > _LONGEST_INLINE:
                variables.append((f"v{len(variables)}", _bare(text)))
                text = variables[-1][0]
        texts[index] = text
    return variables, [_bare(texts[index]) for index in tape.outputs]


def _uses(tape: Tape) -> Counter[int]:
    """How often the text of each node that matters appears."""
    uses = Counter(tape.outputs)
    for index, (operation, operands, _) in reversed(list(enumerate(tape.nodes))):
        if index in uses:
            for place, operand in zip(("{a}", "{b}"), operands, strict=False):
                uses[operand] += VOCABULARY[operation].c.count(place)
    return uses


def _bare(text: str) -> str:
    return text[1:-1] if text.startswith("(") else text


def comment(text: str) -> str:
    """``text`` on one line, with nothing that could end a comment, open one or form a trigraph."""
    printable = re.sub(r"[^ -~]|\\", "_", " ".join(text.split()))
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", printable)


def paragraph(text: str) -> list[str]:
    return textwrap.wrap(comment(text), 110, subsequent_indent="    ")


def identifiers(names: Sequence[str]) -> list[str]:
    """Distinct upper-case endings for macros."""
    words = ["_".join(re.findall("[A-Za-z0-9]+", name)).upper()[:32] for name in names]
    if all(words) and len(set(words)) == len(words):
        return words
    return [f"{i}_{word}".rstrip("_") for i, word in enumerate(words)]
