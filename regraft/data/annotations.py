"""What the readers of annotation tools' JSON share, whatever was marked."""

from collections.abc import Iterable
from typing import Any

from regraft.data.reasons import Code, Reason

Object = dict[str, Any]


def objects_in(value: Any) -> list[Object]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def set_aside(how: str) -> Reason:
    return Reason(f"was {how} when it was labelled", Code.SET_ASIDE)


def counted(annotations: Iterable[Object]) -> list[Object]:
    """Returns those of a task of Label Studio that count: its ground truth, or else all that were done."""
    done = [one for one in annotations if not (one.get("was_cancelled") or one.get("skipped"))]
    return [one for one in done if one.get("ground_truth")] or done
