"""Sources whose columns are already typed: MAT and NPZ files, Parquet, DataFrames and dicts."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import pyarrow as pa

from adpkit._errors import InputError
from adpkit._logs.read.numbers import Numbers
from adpkit._logs.read.table import BLOCK_ROWS, MAX_ROWS, Block, Table, matches

MAX_BYTES = 80 * MAX_ROWS


class ArrayTable(Table):
    """Named vectors. A matrix ``x`` gives ``x1``, ``x2``, ..., and a structure ``run`` gives ``run.t``."""

    def __init__(self, label: str, variables: Iterable[tuple[Any, Any]], decimal: str | None) -> None:
        super().__init__(label, [], Numbers(decimal))
        self.vectors: list[Any] = []
        for name, value in variables:
            self._add(" ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name), value)
        if not self.vectors:
            raise InputError(f"{label} holds no vectors of numbers. Save each signal as a plain array.")

    def _add(self, name: str, value: Any) -> None:
        if isinstance(value, Mapping):
            for field, inner in value.items():
                self._add(f"{name}.{field}", inner)
            return
        try:
            vector = value if hasattr(value, "iloc") and value.ndim == 1 else np.squeeze(value)
        except ValueError:  # Ragged, as a cell array may be.
            return
        if fields := getattr(vector.dtype, "names", None):
            self._add(name, {field: vector[field] for field in fields})
        elif vector.ndim == 1:
            self.names.append(name)
            self.vectors.append(getattr(vector, "array", vector))
        elif vector.ndim == 2 and min(vector.shape) <= 1000:
            signals = np.asarray(vector.T if vector.shape[0] >= vector.shape[1] else vector)
            self.groups[name] = list(range(len(self.names), len(self.names) + len(signals)))
            self.names += [f"{name}{i + 1}" for i in range(len(signals))]
            self.vectors += list(signals)

    def of_one_length(self) -> list[list[int]]:
        lengths = [len(vector) for vector in self.vectors]
        return [[i for i, own in enumerate(lengths) if own == length] for length in sorted(set(lengths))]

    def find(self, name: str) -> int:
        """A structure's field may go by its own name."""
        fields = matches(name, [column.rpartition(".")[2] for column in self.names])
        return fields[0] if len(fields) == 1 and not matches(name, self.names) else super().find(name)

    def blocks(self, columns: list[int]) -> Iterator[Block]:
        lengths = {self.names[i]: len(self.vectors[i]) for i in columns}
        if len(set(lengths.values())) > 1:
            raise InputError(f"{self.label}: the signals must be of one length, but they are {lengths}.")
        rows = len(self.vectors[columns[0]])
        self.check_size(rows)
        for start in range(0, rows, BLOCK_ROWS):
            cells = [_as_arrow(self.vectors[i][start : start + BLOCK_ROWS]) for i in columns]
            yield Block(cells, range(start + 1, start + 1 + len(cells[0])))


class ParquetTable(Table):
    def __init__(self, path: Path, decimal: str | None) -> None:
        import pyarrow.parquet

        self.path = path
        super().__init__(str(path), pyarrow.parquet.read_schema(path).names, Numbers(decimal))

    def blocks(self, columns: list[int]) -> Iterator[Block]:
        import pyarrow.parquet

        names, first = [self.names[i] for i in columns], 1
        with pyarrow.parquet.ParquetFile(self.path, buffer_size=1 << 20, pre_buffer=False) as file:
            self.check_size(file.metadata.num_rows)
            for batch in file.iter_batches(BLOCK_ROWS, columns=names, use_threads=False):
                yield Block([_as_arrow(batch[name]) for name in names], range(first, first + len(batch)))
                first += len(batch)


def open_frame(frame: Any, label: str, decimal: str | None) -> ArrayTable:
    """A DataFrame. Its index is a column too, under its own name or else as ``index``."""
    index = frame.index
    levels = [(name or "index", index.get_level_values(i)) for i, name in enumerate(index.names)]
    extra = [
        (name, level.to_series())
        for name, level in levels
        if name not in frame.columns and (index.name or not hasattr(index, "step"))
    ]
    return ArrayTable(label, [*frame.items(), *extra], decimal)


def open_mat(path: Path, decimal: str | None) -> ArrayTable:
    from scipy.io import loadmat

    try:
        variables = loadmat(path, simplify_cells=True, appendmat=False)
    except NotImplementedError:
        variables = _hdf5_variables(path)  # Version 7.3.
    return ArrayTable(str(path), [item for item in variables.items() if not item[0].startswith("__")], decimal)


def open_npz(path: Path, decimal: str | None) -> ArrayTable:
    with ZipFile(path) as packed:
        _check_bytes(path, sum(member.file_size for member in packed.infolist()))
    variables = {}
    with np.load(path, allow_pickle=False) as archive:
        for name in archive.files:
            with suppress(ValueError):  # A pickled object is never loaded.
                variables[name] = archive[name]
    return ArrayTable(str(path), variables.items(), decimal)


def _hdf5_variables(path: Path) -> dict[str, Any]:
    import h5py

    with h5py.File(path) as file:
        items: dict[str, Any] = {}
        file.visititems(items.__setitem__)
        numeric = {
            name.replace("/", "."): item
            for name, item in items.items()
            if isinstance(item, h5py.Dataset)
            and item.dtype.kind in "fiu"
            and item.attrs.get("MATLAB_class") != b"char"
            and not (name.startswith("#") or item.external or item.is_virtual)  # MATLAB's own, or in other files.
        }
        _check_bytes(path, sum(item.nbytes for item in numeric.values()))
        return {name: item[()].T for name, item in numeric.items()}


def _check_bytes(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} unpacks to over {MAX_BYTES / 1e9:g} GB. Save only the signals that are needed.")


def _as_arrow(vector: Any) -> pa.Array:
    try:
        cells = vector if isinstance(vector, pa.Array) else pa.array(vector, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError):  # Mixed types: judge each as text.
        cells = pa.array([str(cell) for cell in vector])
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.combine_chunks()
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
