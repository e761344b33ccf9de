"""Logs in each format."""

import re
from pathlib import Path

import numpy as np

import adpkit as adp
from benchmarks.speed.jobs import Job


def write(suffix: str, rows: int) -> str:
    import pyarrow.csv
    import pyarrow.parquet
    import scipy.io

    signals = np.random.default_rng(0).normal(size=(3, rows)).round(6)
    columns, path = dict(zip("tabu", (np.arange(rows) / 100, *signals), strict=True)), f"log{rows}.{suffix}"
    writers = {
        "csv": lambda: pyarrow.csv.write_csv(pyarrow.table(columns), path),
        "parquet": lambda: pyarrow.parquet.write_table(pyarrow.table(columns), path),
        "xlsx": lambda: pyarrow.table(columns).to_pandas().to_excel(path, index=False),
        "npz": lambda: np.savez(path, **columns),
        "mat": lambda: scipy.io.savemat(path, columns),
    }
    writers[suffix]()
    return path


def restyle(path: str, style: str) -> str:
    """That CSV file as other loggers write it."""
    import pandas as pd

    frame, text, styled = pd.read_csv(path), Path(path).read_text(), Path(f"{style}.csv")
    stamps = pd.Timestamp("2024-01-31") + pd.to_timedelta((1000 * frame["t"]).round(), unit="ms")
    writers = {
        "decimal commas": lambda: text.replace(",", ";").replace(".", ","),
        "spaces": lambda: text.replace(",", "   "),
        "ISO dates": lambda: frame.assign(t=stamps).to_csv(index=False),
        "day-first dates": lambda: frame.assign(t=stamps).to_csv(index=False, date_format="%d/%m/%Y %H:%M:%S.%f"),
        "comments": lambda: re.sub(r"\n(?=\d*[05]00,)", "\n# Marker\n", text),  # Every 50,000 rows.
    }
    styled.write_text(writers[style]())
    return str(styled)


def read(path: str) -> Job:
    return Job(lambda: adp.read_log(path, time="t", states=["a", "b"], inputs=["u"]), lambda _: _size(path))


def read_with_pandas(path: str) -> Job:
    import pandas as pd

    return Job(lambda: pd.read_csv(path, engine="pyarrow"), lambda _: _size(path))


def _size(path: str) -> dict[str, float]:
    return {"file MB": Path(path).stat().st_size / 1e6}
