"""A table as arrays of bytes, which keep its types and its index."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa

from bayes_links.design.values import is_decimal
from bayes_links.errors import DataError


def encode_table(data: pd.DataFrame) -> dict[str, np.ndarray]:
    """Categories are stored apart, since inside a column Arrow loses those of `pd.cut`."""
    codes, arrays = data.copy(), {}
    for j, (name, column) in enumerate(data.items()):
        if isinstance(column.dtype, pd.CategoricalDtype):
            kind = "ordered" if column.cat.ordered else "unordered"
            codes[name] = column.cat.codes
            arrays[f"levels{j}"] = _write_arrow(pd.DataFrame({kind: column.cat.categories}))
    index_levels = [data.index.get_level_values(j) for j in range(data.index.nlevels)]
    if not all(isinstance(level.dtype, np.dtype | pd.StringDtype) for level in index_levels):
        # Arrow restores extension types in columns, but not all of them in an index.
        index = pd.DataFrame({str(j): level.array for j, level in enumerate(index_levels)})
        arrays |= {f"index_{name}": array for name, array in encode_table(index).items()}
        placeholders = [np.arange(len(data))] * len(index_levels)
        codes = codes.set_index(placeholders).rename_axis(data.index.names)
    return {"table": _write_arrow(codes), **arrays}


def decode_table(arrays: dict[str, np.ndarray], prefix: str = "") -> pd.DataFrame:
    data = _read_arrow(arrays[f"{prefix}table"])
    for j, name in enumerate(data.columns):
        if f"{prefix}levels{j}" in arrays:
            ((kind, levels),) = _read_arrow(arrays[f"{prefix}levels{j}"]).items()
            data[name] = pd.Categorical.from_codes(data[name], levels.array, kind == "ordered")
        elif not prefix and is_decimal(data[name]):  # A model stores Decimals only as labels.
            data[name] = data[name].astype(str)
    if f"{prefix}index_table" in arrays:
        index_levels = [level.array for _, level in decode_table(arrays, "index_").items()]
        data = data.set_index(list(map(pd.Index, index_levels))).rename_axis(data.index.names)
    return data


def _read_arrow(array: np.ndarray) -> pd.DataFrame:
    table = pa.ipc.open_file(array.tobytes()).read_all()
    table.validate(full=True)
    return table.to_pandas()


def _write_arrow(data: pd.DataFrame) -> np.ndarray:
    """The table as the bytes of an Arrow file, which keeps its types and its index."""
    try:
        data.to_feather(buffer := io.BytesIO())
    except pa.ArrowException as error:
        raise DataError(
            f"The data cannot be stored ({error.args[-1]}). Give that column, or the index, "
            "values of one type, as with .astype(str)."
        ) from None
    return np.frombuffer(buffer.getvalue(), dtype=np.uint8)
