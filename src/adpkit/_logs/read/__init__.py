"""Logs as people save them."""

from typing import Any

import numpy as np

from adpkit._logs.log import Log


def read_log(
    path: Any,
    *,
    time: Any = None,
    dt: Any = None,
    states: Any = None,
    positions: Any = None,
    inputs: Any = None,
    **options: Any,
) -> Log:
    """Read a plain CSV file by column names."""
    import pandas as pd

    table = pd.read_csv(path, float_precision="round_trip").rename(columns=lambda name: name.strip("# "))
    t = table[time].to_numpy(float) if time else np.arange(len(table)) * dt
    x, u = table[states or positions].to_numpy(float), table[inputs].to_numpy(float)
    return Log(t, x, u, states=states, positions=positions, inputs=inputs, **options)
