"""Stores a value from Python, such as a data frame, as a file, so that the usual readers take it."""

import atexit
import functools
import io
import mimetypes
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence, Sized
from typing import Any, Protocol

from regraft.errors import RegraftError
from regraft.storage import fingerprints

NAME = "frame.parquet"


class _ArrowFrame(Protocol):
    @property
    def columns(self) -> Any: ...
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class _Dataset(Protocol):
    def with_format(self, type: str) -> Any: ...


# Of pandas, polars or Arrow, or a Dataset of Hugging Face.
Frame = _ArrowFrame | _Dataset
Data = str | os.PathLike[str] | Frame


def is_frame(value: object) -> bool:
    return hasattr(type(value), "columns") or hasattr(type(value), "column_names")


@functools.cache
def _scratch() -> str:
    folder = tempfile.mkdtemp(prefix="regraft-")
    owner = os.getpid()
    # A forked child must leave it alone.
    atexit.register(lambda: shutil.rmtree(folder, ignore_errors=True) if os.getpid() == owner else None)
    return folder


def temporary_folder() -> str:
    """Returns a new one, which lasts until the process ends."""
    return tempfile.mkdtemp(dir=_scratch())


def as_file(name: str, write: Callable[[str], object]) -> str:
    """Returns a path that lasts until the process ends. Equal content gets the same, so steps are reused."""
    folder = temporary_folder()
    write(f"{folder}/{name}")
    final = f"{_scratch()}/{fingerprints.of_file(f'{folder}/{name}')[:16]}"
    try:
        os.rename(folder, final)
    except OSError:  # it is there already
        shutil.rmtree(folder)
    return f"{final}/{name}"


def as_path(data: object) -> object:
    """Returns a path for a frame, as it is now, and anything else as it is."""
    return as_file(NAME, functools.partial(write, data)) if is_frame(data) else data


def refuse_unless_one_table(frame: object) -> None:
    is_readable = _is_pandas(frame) or hasattr(frame, "with_format") or hasattr(frame, "__arrow_c_stream__")
    if not (is_readable and isinstance(frame, Sized)) or isinstance(frame, dict):
        raise RegraftError(
            f"A {type(frame).__name__} is no single table in memory. Give one, like dataset['train'] or "
            "frame.collect()."
        )


def write(frame: Any, path: str) -> None:
    from pyarrow import parquet

    refuse_unless_one_table(frame)
    table = _as_table(frame)
    if len(set(table.column_names)) < table.num_columns:
        raise RegraftError("The frame has two columns of one name. Rename or drop one.")
    if not (table.num_rows and table.num_columns):
        raise RegraftError("The frame is empty. Give one with a row for each example.")
    for number, column in enumerate(table.columns):
        table = table.set_column(number, table.column_names[number], _plain(column))
    parquet.write_table(table, path, row_group_size=1000)


def _is_pandas(frame: object) -> bool:
    return "pandas" in sys.modules and isinstance(frame, sys.modules["pandas"].DataFrame)


def _as_table(frame: Any) -> Any:
    import pyarrow as pa

    if _is_pandas(frame):
        # An index with a name is an id. Any other only numbers the rows.
        named = [name for name in frame.index.names if name is not None and name not in frame.columns]
        frame = frame.reset_index(named) if named else frame
        return pa.table([_as_array(column) for _, column in frame.items()], list(map(str, frame.columns)))
    return frame.with_format("arrow")[:] if hasattr(frame, "with_format") else pa.table(frame)


def _as_array(column: Any) -> Any:
    """Converts a column of pandas, whose cells may be any objects."""
    import pyarrow as pa

    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, UnicodeError, OverflowError):
        cells = [
            None if is_missing else _cell(cell)
            for cell, is_missing in zip(column, column.isna(), strict=True)
        ]
    for kind in (bytes, list):
        if any(isinstance(cell, kind) for cell in cells):
            return pa.array([cell if isinstance(cell, kind) else None for cell in cells])
    return pa.array(cells, pa.string())


def _cell(cell: Any) -> str | bytes | list[str]:
    if hasattr(cell, "getpixel"):  # an image of PIL
        buffer = io.BytesIO()
        cell.save(buffer, "PNG" if cell.mode in ("RGB", "RGBA", "L", "P") else "TIFF", exif=cell.getexif())
        return buffer.getvalue()
    if isinstance(cell, list | tuple | set | frozenset):
        return list(map(str, sorted(cell, key=str) if isinstance(cell, set | frozenset) else cell))
    return cell if isinstance(cell, bytes) else str(cell).encode(errors="replace").decode()


def _plain(column: Any) -> Any:
    """Undoes categories, and makes images' paths absolute: a frame lies in no folder but the current one."""
    import pyarrow as pa

    if pa.types.is_dictionary(column.type):
        column = column.cast(pa.large_string() if "string" in str(column.type) else column.type.value_type)
    if str(column.type) not in ("string", "large_string", "string_view"):
        return column
    column = column.cast(pa.large_string())
    # Otherwise they are no paths, or they start from --base-dir.
    if not any(_names_image(text) and os.path.isfile(text) for text in column.drop_null()[:100].to_pylist()):
        return column
    return pa.array([os.path.abspath(text) if _names_image(text) else text for text in column.to_pylist()])


def _names_image(text: str | None) -> bool:
    if not text or "://" in text or text.startswith("~"):
        return False
    suffix = os.path.splitext(text)[1].lower()
    return suffix == ".webp" or (mimetypes.guess_type(f"_{suffix}")[0] or "").startswith("image/")


def like(frame: Any, columns: Sequence[str], rows: Sequence[dict[str, Any]]) -> Any:
    """Returns a frame of the same kind and index, with other columns."""
    import pyarrow as pa

    cells = {name: [row.get(name) for row in rows] for name in columns}
    if _is_pandas(frame):
        return sys.modules["pandas"].DataFrame(cells, index=frame.index)
    plain = {name: [getattr(x, "as_json", lambda x=x: x)() for x in values] for name, values in cells.items()}
    return pa.table(plain) if isinstance(frame, pa.Table | pa.RecordBatch) else type(frame)(pa.table(plain))
