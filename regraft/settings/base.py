"""How a setting is declared: its type, its traits, and the base class of every group."""

import difflib
import enum
import os
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, TypeVar

import pydantic
from pydantic import Field

from regraft.errors import RegraftError
from regraft.storage import urls


def _path_as_text(value: object) -> object:
    """Gives a path as text, and a URL as its public name."""
    return urls.remember(os.fspath(value)) if isinstance(value, str | os.PathLike) else value


def _refuse_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _joined(value: object) -> object:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


# Joined by commas, since kfp carries one string best.
Patterns = Annotated[str, pydantic.BeforeValidator(_joined)]
PathText = Annotated[str, pydantic.BeforeValidator(_path_as_text)]
Text = Annotated[str, Field(coerce_numbers_to_str=True)]
Whole = Annotated[int, pydantic.BeforeValidator(_refuse_boolean)]
Number = Annotated[float, pydantic.BeforeValidator(_refuse_boolean)]
# kfp carries numbers as doubles, and NumPy takes 32-bit seeds.
Seed = Annotated[Whole, Field(ge=0, lt=2**31)]


class Trait(enum.Enum):
    """What shared code needs to know about a setting."""

    COMMON = "comes first in --help"
    REPEATED = "is a list of patterns, so its flag can be repeated"
    DATA = "is the path of a data set"
    FILE = "is the path of one side file, which is mounted or staged"
    PATH = "is any other path"
    LIST = "says how to read a list, and is dropped once staging has rewritten that"
    INCIDENTAL = "cannot change the model, so a registry does not retrain for it"
    GATE = "applies only with a registry"
    RUNNER = "is for the runner, and no pipeline parameter"


# A path changes a model only through the content behind it, which has a fingerprint.
PATH_TRAITS = (Trait.DATA, Trait.FILE, Trait.PATH)


@dataclass(frozen=True)
class Unset:
    value: str | int


def setting(default: Any, description: str, *traits: Trait, unset: str | int = "", **limits: Any) -> Any:
    """Declares a setting.

    Args:
        default: Its default, or None if it may be left unset.
        description: Its text in --help.
        traits: What shared code needs to know about it.
        unset: Stands for None in a kfp parameter, which cannot hold None. With "", the setting travels as
            text. A number must be one that `limits` rule out.
        limits: pydantic's constraints, like `gt=0`.
    """
    field = Field(default=default, description=description, **limits)
    field.metadata += [*traits, Unset(unset)] if default is None else traits
    return field


Group = TypeVar("Group", bound="Options")


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


class Options(pydantic.BaseModel):
    """A group of settings. Wrong values raise RegraftError, all of them in one message."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    # The heading in --help of the settings that a group declares itself.
    HEADING: ClassVar[str] = "Options"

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
        subject = name if "." in name else f"{name} ({flag_of(name)})"
        given = problem["input"]
        shown = urls.public_names_in(given) if isinstance(given, str) else given
        return f"{subject} is {shown!r}, but {reason}."

    def only(self, group: type[Group]) -> Group:
        """Returns those of these settings that belong to another group."""
        return group(**self.model_dump(include=set(group.model_fields)))

    @classmethod
    def names_with(cls, *traits: Trait) -> list[str]:
        """Returns the names of the settings that have any of the traits."""
        return [name for name, field in cls.model_fields.items() if any(t in field.metadata for t in traits)]

    @classmethod
    def is_unset(cls, name: str, value: Any) -> bool:
        """Returns whether a kfp parameter's value stands for None. Where -1 does, any negative does."""
        field = cls.model_fields.get(name)
        unset = next((m.value for m in field.metadata if isinstance(m, Unset)), None) if field else None
        return value < 0 if unset == -1 else unset is not None and value == unset
