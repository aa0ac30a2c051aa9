"""What a model's `predict` takes from Python."""

from collections.abc import Mapping

from regraft.errors import RegraftError


def refuse_table(inputs: object, example: str) -> None:
    """Raises for a data frame or a mapping, since iterating one gives its column names and not its rows."""
    if isinstance(inputs, Mapping) or hasattr(inputs, "columns"):
        raise RegraftError(
            f"predict takes a list of inputs, and not a {type(inputs).__name__}. Give it like: {example}"
        )
