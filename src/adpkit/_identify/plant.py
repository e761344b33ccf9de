"""A plant that was fitted to a log, with the evidence for it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from adpkit._arrays import Array
from adpkit._identify.excitation import Excitation
from adpkit._identify.model import Model
from adpkit._identify.prediction import Prediction
from adpkit._model.plant import Plant
from adpkit._native.function import Function

Table = Mapping[str, Mapping[str, float]]


class Alternative(Plant):
    """Another model that a log allows. Its functions are built on demand: the checks need only its numbers."""

    def __init__(self, model: Model) -> None:
        self._model, self.states, self.inputs = model, model.rig.states, model.rig.inputs
        self.n, self.m = len(self.states), len(self.inputs)
        self.delay, self.sensor, self.friction = model.delay, model.rig.sensor, model.friction

    @cached_property
    def _arguments(self) -> dict[str, Any]:
        return self._model.arguments()

    @cached_property
    def f(self) -> Function:  # type: ignore[override]
        return self._arguments["f"]

    @cached_property
    def g(self) -> Function:  # type: ignore[override]
        return self._arguments["g"]


class IdentifiedPlant(Plant):
    """What `identify` returns: a `Plant`, with its delay, friction and sensors, and what the log says of it.

    Attributes
    ----------
    equations : str
        The model, one state to a line.
    coefficients, uncertainty : dict
        ``coefficients[state][term]`` and its standard deviation, by name, for each fitted state.
    held_out : Prediction
        Each stretch of the log, as predicted by a fit to the others.
    held_out_error : array, shape (fitted states,)
        The share of each fitted state's rate which that leaves unexplained.
    alternatives : list of Plant
        Other models that the log allows. A controller can be trusted only if it works on them all.
    excitation : Excitation
        How much of each input is independent of the state.
    visited : array, shape (k, n)
        A sample of the log's states, with speeds estimated where they were not measured.
    window : float
        The length in time of the windows that were fitted.
    notes : tuple of str
        What was split, left out or could not be found.
    """

    def __init__(
        self,
        model: Model,
        others: Callable[[], Sequence[Model]],
        *,
        uncertainty: Table,
        held_out: Prediction,
        excitation: Excitation,
        visited: Array,
        window: float,
        notes: Sequence[str],
    ) -> None:
        super().__init__(**model.arguments())
        self._model, self.equations, self._others = model, model.text(), others
        self.coefficients: Table = {
            state: {model.names[term]: value for term, value in row.items()}
            for state, row in zip(self.states, model.rows, strict=True)
            if state in uncertainty
        }
        self.uncertainty, self.held_out, self.held_out_error = uncertainty, held_out, held_out.error
        self.excitation, self.visited, self.window, self.notes = excitation, visited, window, tuple(notes)

    @cached_property
    def alternatives(self) -> list[Plant]:
        return [Alternative(model) for model in self._others()]

    def __getstate__(self) -> dict[str, Any]:
        """A copy takes the alternatives along, and not the log that they come from."""
        return vars(self) | {"alternatives": self.alternatives, "_others": None}

    def plot(self, ax: Any = None) -> Any:
        """Draw the prediction against held-out data, and return the axes.

        Parameters
        ----------
        ax : Axes, array of Axes or Figure, optional
            Where to draw: all on one Axes, or one for each panel. By default a new figure.
        """
        return self.held_out.plot(ax)

    def __str__(self) -> str:
        lines = self.equations, f"Unexplained on held-out data: {self.held_out}", f"Excitation: {self.excitation}"
        return "\n".join((*lines, *self.notes))


def model_of(plant: Plant) -> Model | None:
    """The terms and coefficients behind a fitted plant. One that was loaded from a file has only its functions."""
    model = getattr(plant, "_model", None)
    return model if isinstance(model, Model) else None
