"""Named sets of terms, in which drifts, values and policies are written."""

from adpkit._model.bases.basis import Basis, Custom, Terms, Variables, as_basis
from adpkit._model.bases.kinds import Network, Polynomial, Radial, Trigonometric, monomials
from adpkit._model.bases.text import as_text, error_names, monomial_name

__all__ = [
    "Basis",
    "Custom",
    "Network",
    "Polynomial",
    "Radial",
    "Terms",
    "Trigonometric",
    "Variables",
    "as_basis",
    "as_text",
    "error_names",
    "monomial_name",
    "monomials",
]
