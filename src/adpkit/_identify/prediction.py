"""A model's predictions of a log, beside what was measured."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from adpkit._arrays import Array
from adpkit._identify.candidate import Candidate
from adpkit._identify.equations import Equations
from adpkit._identify.regression import TINY
from adpkit._identify.standstill import without_standstill
from adpkit._identify.survey import Survey
from adpkit._identify.tuning import require_windows, useful_widths
from adpkit._logs.log import Log, as_logs
from adpkit._model.plant import Plant, check_plant
from adpkit._model.signals import check_signals
from adpkit._plots.fits import draw_fit
from adpkit._threads import one_blas_thread


@dataclass(frozen=True)
class Prediction:
    """States' rates of change, as means over windows: measured, and predicted from the state and input.

    Attributes
    ----------
    states : tuple of str
        The states whose rates these are; with positions alone, the speeds.
    t : array, shape (windows,)
        The middle of each window.
    measured, predicted : array, shape (windows, states)
    noise : array, shape (states,)
        The share of each rate that is the sensors' noise. No model can leave less.
    """

    states: tuple[str, ...]
    t: Array
    measured: Array
    predicted: Array
    noise: Array

    @property
    def error(self) -> Array:
        """The share of each rate left unexplained: the RMS error over the rate's RMS, shape (states,)."""
        return _share(self.measured - self.predicted, self.measured)

    def plot(self, ax: Any = None) -> Any:
        """Draw each measured rate with its prediction, and return the axes.

        Parameters
        ----------
        ax : Axes, array of Axes or Figure, optional
            Where to draw: all on one Axes, or one for each panel. By default a new figure.
        """
        return draw_fit(self.t, self.measured, self.predicted, [f"{state}'" for state in self.states], self.error, ax)

    def __str__(self) -> str:
        return ", ".join(f"{state}' {error:.1%}" for state, error in zip(self.states, self.error, strict=True))


@one_blas_thread()
def predict(plant: Plant, log: Log | Sequence[Log]) -> Prediction:
    """How well any plant predicts a log. Of a very long log, stretches from all parts are used.

    Parameters
    ----------
    plant : Plant
    log : Log or list of Log

    Examples
    --------
    >>> t = np.linspace(0, 20, 2001)
    >>> log = Log(t, np.sin(t), np.sin(t) + np.cos(t), hold="linear")
    >>> plant = Plant(lambda x: [-x[0]], lambda x: [[1]], states=1, inputs=1)
    >>> print(predict(plant, log))
    x1' 0.0%
    """
    survey = without_standstill(Survey.of(as_logs(log)))
    check_plant(plant)
    check_signals("plant", plant, survey.first)
    require_windows(survey, 0, plant.delay)
    equations = _widest(Equations(survey, survey.sample, 0), plant.delay)
    predicted = equations.joined(lambda block, x: block.over_steps(plant.rate(x, block.inputs(plant.delay))))
    predicted = predicted[:, survey.fitted]
    return _prediction(
        equations.corrected(plant.delay, predicted), plant.delay, predicted[equations.ages >= plant.delay]
    )


def held_out_prediction(best: Candidate) -> Prediction:
    """Each stretch of the log as predicted by a fit to the other stretches."""
    wide = best.nearby(equations=_widest(best.equations, best.delay))
    errors = [
        rate - (table[:, 0] if row.kinematic else fit.held_out(table))
        for row, fit, (table, rate) in zip(best.rows, best.fits, wide.problems, strict=True)
    ]
    prediction = _prediction(wide.equations, best.delay, np.column_stack(errors))
    return replace(prediction, predicted=prediction.measured - prediction.predicted)


def _widest(equations: Equations, delay: float) -> Equations:
    """Errors are judged on the widest windows that keep the motion, where noise hides the least."""
    return equations.at(max(equations.width, useful_widths(equations.survey, 0, delay)[-1]))


def _prediction(equations: Equations, delay: float, predicted: Array) -> Prediction:
    survey, used = equations.survey, equations.ages >= delay
    measured, noisier = equations.measured_rates()[used], equations.noisier(1).measured_rates()[used]
    t = equations.joined(lambda block, _: block.mean(block.t))[used]
    states = survey.first.states[survey.fitted.start :]
    return Prediction(states, t, measured, predicted, _share(noisier - measured, measured))


def _share(part: Array, whole: Array) -> Array:
    return np.linalg.norm(part, axis=0) / (np.linalg.norm(whole, axis=0) + TINY)
