"""How a setting is declared: its type, its traits, and the base class of every group."""

import difflib
import enum
import os
import typing
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

import pydantic
from pydantic import Field

from regraft.errors import RegraftError
from regraft.settings.steps import Step
from regraft.storage import frames, urls


def _path_as_text(value: object) -> object:
    """Gives a path as text, a URL as its public name, and a data frame as the path of a copy."""
    value = frames.as_path(value)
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
    REPEATED = "is a list, so its flag can be repeated"
    DATA = "is the path of a data set"
    FILE = "is the path of one side file, which is mounted or staged"
    DATA_FOLDER = "is the path of the files that a data set names"
    PATH = "is any other path"
    SOURCE = "says how to read data, so check_inputs and every command that reads DATA take it"
    LIST = "does so for a list, and is dropped once staging has rewritten that"
    REMEMBERED = "chooses among the things in the data, so a model keeps it for the data that it meets later"
    LOADING = "applies to a trained model, so regraft.load and every command that opens one take it"
    BATCH = "has a use in regraft predict only with --out"
    INCIDENTAL = "cannot change the model, so a registry does not retrain for it"
    GATE = "applies only with a registry"
    RUNNER = "is for the runner, and no pipeline parameter"


# A path changes a model only through the content behind it, which has a fingerprint.
PATH_TRAITS = (Trait.DATA, Trait.FILE, Trait.DATA_FOLDER, Trait.PATH)
SOURCE_TRAITS = (Trait.SOURCE, Trait.LIST)


@dataclass(frozen=True)
class Unset:
    value: str | int


@dataclass(frozen=True)
class ReadBy:
    step: Step


def setting(
    default: Any,
    description: str,
    *traits: Trait,
    steps: Sequence[Step] = (),
    unset: str | int = "",
    **limits: Any,
) -> Any:
    """Declares a setting.

    Args:
        default: Its default, or None if it may be left unset.
        description: Its text in --help.
        traits: What shared code needs to know about it.
        steps: The steps that read it. `make components` makes it a parameter of each.
        unset: Stands for None in a kfp parameter, which cannot hold None. With "", the setting travels as
            text. A number must be one that `limits` rule out.
        limits: pydantic's constraints, like `gt=0`.
    """
    field = Field(default=default, description=description, **limits)
    field.metadata += [*traits, *map(ReadBy, steps)]
    if default is None:
        field.metadata.append(Unset(unset))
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
        """Returns those of these settings that belong to another group, with its defaults for the rest."""
        values = {name: value for name, value in self if name in group.model_fields}
        return group.model_construct(self.model_fields_set & values.keys(), **values)

    def remembered(self) -> dict[str, str]:
        """Returns the given settings that a model keeps for the data that it meets later."""
        return self.model_dump(include=set(self.names_with(Trait.REMEMBERED)), exclude_none=True)

    @classmethod
    def flags(cls) -> Collection[str]:
        """Returns the settings that a command which takes this group offers."""
        return cls.model_fields.keys()

    @classmethod
    def among(cls, names: Collection[str], values: Mapping[str, Any]) -> Self:
        """Returns the settings for some values, of which only the named ones may be given."""
        if unknown := [name for name in values if name in cls.model_fields and name not in names]:
            raise RegraftError(f"The setting {unknown[0]} has no use here. Leave it out.")
        return cls(**values)

    @classmethod
    def read_by(cls, *steps: Step) -> list[str]:
        """Returns the names of the settings that name any of the steps."""
        return [
            name
            for name, field in cls.model_fields.items()
            if any(ReadBy(s) in field.metadata for s in steps)
        ]

    @classmethod
    def names_with(cls, *traits: Trait) -> list[str]:
        """Returns the names of the settings that have any of the traits."""
        return [name for name, field in cls.model_fields.items() if any(t in field.metadata for t in traits)]

    @classmethod
    def unset_value(cls, name: str) -> str | int | None:
        """Returns what stands for None in a setting's kfp parameter, if it may be unset."""
        marks = cls.model_fields[name].metadata if name in cls.model_fields else ()
        return next((mark.value for mark in marks if isinstance(mark, Unset)), None)

    @classmethod
    def is_unset(cls, name: str, value: Any) -> bool:
        """Returns whether a kfp parameter's value stands for None. Where -1 does, any negative does."""
        unset = cls.unset_value(name)
        return value < 0 if unset == -1 else unset is not None and value == unset

    @classmethod
    def value_type(cls, name: str) -> Any:
        """Returns a setting's plain type or its Literal, without Optional and Annotated."""
        kind: Any = cls.model_fields[name].annotation
        while typing.get_origin(kind) not in (None, Literal):
            kind = typing.get_args(kind)[0]
        return kind
