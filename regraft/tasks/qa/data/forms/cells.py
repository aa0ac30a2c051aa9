"""Parses the lists and dictionaries that pandas and Hugging Face's to_csv print into a cell."""

import ast
import contextlib
import json
import re
import warnings
from typing import Any

_MAX_LENGTH = 100_000
# NumPy prints no commas between items, and Python would join two such strings into one.
_ITEM = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|\d[\d.]*+|[}\]])(\s+(?=['"\d{\[-]))?""")


def parse(cell: str) -> Any:
    """Returns the list or dictionary that a cell spells, or else the cell. Nothing in it is run."""
    text = cell.strip()
    if not text.startswith(("[", "{", "array(")) or len(text) > _MAX_LENGTH:
        return cell
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    with contextlib.suppress(ValueError, SyntaxError, RecursionError, MemoryError):
        with warnings.catch_warnings(action="ignore"):  # about backslashes in the text
            tree = ast.parse(_ITEM.sub(lambda item: item[1] + ("," if item[2] else ""), text), mode="eval")
        return _value(tree.body)
    return cell


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Call(args=[first, *_]):  # array([1], dtype=int32), np.str_('a')
            return _value(first)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return list(map(_value, items))
        case ast.Dict(keys=keys, values=values):
            return {str(_value(key)): _value(value) for key, value in zip(keys, values, strict=True)}
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number))):
            return -number
        case ast.Constant(value=str() | int() | float() | None as value):
            return value
    raise ValueError(node)
