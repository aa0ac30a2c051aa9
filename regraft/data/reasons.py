"""Why a row is rejected. Code goes by a reason's code, and never by its words."""

import enum
from typing import Self


class Code(enum.StrEnum):
    NO_LABEL = "no label"  # it lacks nothing else
    SEVERAL_LABELS = "several labels"
    CONFLICTING_LABELS = "conflicting labels"
    WOULD_LEAK = "would leak"
    SET_ASIDE = "set aside"  # by the user, or by whoever labelled it
    DENIED = "denied"  # which can pass with no change to the file


# Nothing is wrong with such a row, so no limit counts it.
BLAMELESS = (Code.WOULD_LEAK, Code.SET_ASIDE)


class Reason(str):
    """A row's `problem` that has a code. One that nothing acts on is a plain string."""

    code: Code

    def __new__(cls, text: str, code: str) -> Self:
        reason = super().__new__(cls, text)
        reason.code = Code(code)
        return reason

    def __getnewargs__(self) -> tuple[str, Code]:  # type: ignore[override]
        return str(self), self.code


def code_of(problem: str) -> str:
    return problem.code if isinstance(problem, Reason) else ""


def problem_in(error: Exception) -> str:
    """Returns an error's message as a row's problem, with its code if it has one."""
    return next((part for part in error.args if isinstance(part, Reason)), str(error))


NO_LABEL = Reason("has no label", Code.NO_LABEL)
NO_CLASS_FOLDER = Reason("not in a class folder", Code.NO_LABEL)
HAS_SEVERAL = Reason("has several labels", Code.SEVERAL_LABELS)
