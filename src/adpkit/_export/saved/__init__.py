"""Controllers and learners as JSON files that stand alone."""

import os
from pathlib import Path
from typing import Any

from adpkit._control.controller import Controller
from adpkit._errors import InputError
from adpkit._export.paths import as_path
from adpkit._export.saved import envelope, schema
from adpkit._export.saved.controllers import decode_controller, encode_controller


def save(controller: Any, path: str | os.PathLike[str]) -> Path:
    """Write a controller or an online learner to a JSON file, whole or not at all.

    Parameters
    ----------
    controller : Controller or OnlineLearner
    path : str or Path
        A file that is already there is replaced.

    Examples
    --------
    >>> import tempfile
    >>> from adpkit import Problem
    >>> problem = Problem(Q=1, R=1, region=[(-1, 1)], dt=0.01)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = save(Controller.from_function(lambda x: -2 * x, problem, inputs=1), f"{folder}/gain.json")
    ...     load(path).K
    array([[2.]])
    """
    if isinstance(controller, Controller):
        content = {"controller": schema.written(encode_controller(controller), schema.CONTROLLER)}
    elif hasattr(controller, "to_state"):
        from adpkit._export.saved.learners import encode_learner

        content = {"learner": schema.written(encode_learner(controller), schema.LEARNER)}
    else:
        raise InputError(f"save takes a Controller or an OnlineLearner first, not {type(controller).__name__}.")
    return envelope.write_file(as_path(path), content)


def load(path: str | os.PathLike[str], **functions: Any) -> Any:
    """The controller or the online learner that ``save`` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or Path
    **functions
        For a learner, those of ``g``, ``drift_basis``, ``value_basis``, ``initial``, ``Q``, ``R`` and ``h`` that
        could not be traced, as they were first given. Any that the file holds are not used.

    Raises
    ------
    InputError
        If the file is missing, damaged, too large, or from a newer adpkit.
    """
    content = envelope.read_file(as_path(path))
    if "learner" in content:
        from adpkit._export.saved.learners import decode_learner

        with envelope.decoding(path):
            return decode_learner(schema.read(content["learner"], schema.LEARNER, "learner"), functions)
    with envelope.decoding(path):
        return decode_controller(schema.read(content.get("controller"), schema.CONTROLLER, "controller"))
