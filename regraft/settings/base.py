"""The base of every group of settings, and the types of their values."""

import difflib
import os
from typing import Annotated, Any, Self, TypeVar

import pydantic
from pydantic import Field

from regraft.errors import RegraftError


def _path_as_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _no_truth_value(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _joined(value: object) -> object:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


# One text, with commas, which is how kfp carries it best.
Patterns = Annotated[str, pydantic.BeforeValidator(_joined)]
PathText = Annotated[str, pydantic.BeforeValidator(_path_as_text)]
Text = Annotated[str, Field(coerce_numbers_to_str=True)]
Whole = Annotated[int, pydantic.BeforeValidator(_no_truth_value)]
Number = Annotated[float, pydantic.BeforeValidator(_no_truth_value)]
# kfp carries numbers as doubles, and NumPy takes 32-bit seeds.
Seed = Annotated[Whole, Field(ge=0, lt=2**31)]


Group = TypeVar("Group", bound="Options")


class Options(pydantic.BaseModel):
    """A group of settings. Wrong values raise RegraftError, all of them in one message."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except pydantic.ValidationError as error:
            raise RegraftError("\n".join(self._explain(problem) for problem in error.errors())) from None

    @classmethod
    def _explain(cls, problem: Any) -> str:
        reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if not problem["loc"]:
            return reason
        name = ".".join(str(part) for part in problem["loc"] if part != "[key]")
        if problem["type"] == "extra_forbidden":
            near = difflib.get_close_matches(name, list(cls.model_fields), n=1)
            hint = f"Did you mean {near[0]}?" if near else "See regraft run --help for the list."
            return f'There is no setting "{name}". {hint}'
        flag = f" (--{name.replace('_', '-')})" * ("." not in name)
        return f"{name}{flag} is {problem['input']!r}, but {reason}."

    def only(self, group: type[Group]) -> Group:
        return group(**self.model_dump(include=set(group.model_fields)))

    @classmethod
    def from_parameters(cls, **parameters: Any) -> Self:
        """Reads kfp parameters, where 0 and "" stand for None because kfp cannot carry it.

        A weight decay of 0 is a real choice, so for that it is any negative number.
        """
        return cls(
            **{
                name: value
                for name, value in parameters.items()
                if (
                    value >= 0
                    if name == "weight_decay"
                    else value or cls.model_fields[name].default is not None
                )
            }
        )
