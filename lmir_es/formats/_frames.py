"""Read the rows of pandas and Polars data frames without losing digits."""

from collections.abc import Iterator
from typing import Any

from lmir_es.errors import InputError
from lmir_es.limits import DOUBLE_INTEGER_LIMIT


def read_pandas_rows(frame: Any) -> Iterator[dict[Any, Any]]:
    """Return the rows of `frame`, read by column so that integers are not cast to float."""
    if index_names := [name for name in frame.index.names if name not in (None, *frame.columns)]:
        frame = frame.reset_index(index_names)
    if not frame.columns.is_unique:
        raise InputError("two columns of the data frame have the same name")
    keys = list(frame.columns)
    columns = [_restore_column_values(column) for _, column in frame.items()]
    return (dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True))


def read_polars_rows(frame: Any) -> Iterator[dict[str, Any]]:
    """Yield the rows of `frame`, with float32 values widened by their decimal representation."""
    float32_columns = (column for column in frame if str(column.dtype) == "Float32")
    widened = frame.with_columns(column.cast(str).cast(float) for column in float32_columns)
    yield from widened.iter_rows(named=True)


def _restore_column_values(column: Any) -> Any:
    if column.dtype == "float32":  # 19.99, not the 19.9899997711 that widening gives
        return (float(str(value)) for value in column.to_numpy())
    if column.dtype != "float64" or not column.hasnans or not (column.dropna() % 1 == 0).all():
        return column
    # pandas converts an integer column to float if it has missing values.
    largest = column.abs().max()
    if DOUBLE_INTEGER_LIMIT < largest <= 2**64:
        raise InputError(
            f"the column {column.name!r} has missing values, so pandas converted its integers to "
            "floats and lost their last digits: read it with dtype='Int64' or str. If they are "
            "floats, use astype('Float64')"
        )
    return column.astype("Int64") if largest <= DOUBLE_INTEGER_LIMIT else column
