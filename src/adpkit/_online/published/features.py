"""Splitting off what depends on an extrapolation point alone, so that it is computed once."""

import casadi as ca

from adpkit._native.function import Function
from adpkit._native.tape import record

_QUICK = {"input", "const", "add", "sub", "mul", "neg", "sq", "twice"}
_MOST_QUICK_NODES = 12


def hoisted(whole: ca.SX, point: ca.SX) -> tuple[ca.SX, list[ca.SX], list[ca.SX]]:
    """``whole`` in ``point`` and new symbols, those symbols, and the functions of ``point`` that they stand for.

    Short polynomials stay in: they are computed sooner than they are fetched, once the points outgrow the cache.
    """
    if Function(ca.symvar(whole), whole).untraced:  # CasADi cannot take apart what calls back into Python.
        return whole, [], []
    rest, symbols, parts = ca.extract_parametric(ca.cse(whole), point)
    is_quick = [_is_quick(part, point) for part in parts]
    quick, slow = ([i for i, flag in enumerate(is_quick) if flag == wanted] for wanted in (True, False))
    (rest,) = ca.substitute([rest], [symbols[i] for i in quick], [parts[i] for i in quick])
    return rest, [symbols[i] for i in slow], [parts[i] for i in slow]


def _is_quick(part: ca.SX, point: ca.SX) -> bool:
    if ca.n_nodes(part) > _MOST_QUICK_NODES:
        return False
    return all(node.operation in _QUICK for node in record([point], [part]).nodes)
