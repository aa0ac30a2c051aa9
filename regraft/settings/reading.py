"""How a model's training data was read, so that other data is read for it in the same way."""

from collections.abc import Collection, Sequence
from typing import Annotated, Self

from pydantic import Field

from regraft.errors import RegraftError
from regraft.settings.base import Options, Trait
from regraft.storage.documents import Value

# Each former class's name today, or None if it was dropped. No new name is a former one.
LabelMap = dict[str, str | None]


class Reading(Value):
    """What records and models keep of how their data was read."""

    settings: dict[str, str] = {}  # noqa: RUF012  (as given or found; pydantic copies it)
    columns: list[str] = []  # noqa: RUF012  (all of the table's, by their names or else their numbers)
    label_is_guess: bool = False  # whether neither the user nor a usual name chose the labels' column
    labels: list[str] = []  # noqa: RUF012  (the model's; filled in when it reads other data)
    label_map: LabelMap = Field(default={}, exclude_if=lambda label_map: not label_map)
    # From --classes: each class's description, or "".
    classes: dict[str, str] = Field(default={}, exclude_if=lambda classes: not classes)

    def names(self, setting: str) -> list[str]:
        """Returns the values of a setting that is a list."""
        return names_in(self.settings.get(setting))

    def names_in_copy(self) -> tuple[str, str]:
        """Returns the columns of images and labels in a rewritten list: their own, for the model to keep."""
        named_columns = {name for name in self.columns if not name.isdecimal()} - {"split", "group"}
        image, label = (self.settings.get(f"{role}_column", "") for role in ("image", "label"))
        if image not in named_columns or image == "label":
            return "image", "label"
        return image, label if label in named_columns and not self.label_is_guess else "label"


def names_in(listed: str | None) -> list[str]:
    return [name for part in (listed or "").split(",") if (name := part.strip())]


class TrainedOptions(Options):
    # No flag: it comes from the model.
    trained: Annotated[Reading | None, Trait.RUNNER] = None

    def as_trained(self, names: Sequence[str], present: Collection[str] | None = None) -> Self:
        """Returns a copy in which those of the named settings that are unset have the training data's values.

        Args:
            names: Some with `Trait.REMEMBERED`.
            present: The columns or keys that the data has. A value that is not among them is left out.
        """
        known = self.trained.settings if self.trained else {}
        unset = {name: known[name] for name in names if name in known and not getattr(self, name)}

        def is_present(value: str) -> bool:
            return present is None or value in present or set(value.split(",")) <= set(present)

        return self.model_copy(update={name: value for name, value in unset.items() if is_present(value)})

    def refuse_unread_column(self, setting: str, column: str, subject: str) -> None:
        """Raises if a column was found that the training table had too, but which was not the one read."""
        used = self.trained.settings.get(setting, "") if self.trained else ""
        if not self.trained or not used or getattr(self, setting) or column.isdecimal():
            return
        if column != used and column in used.split(","):
            raise RegraftError(
                f'{subject} has "{column}", but the model was trained from "{used}".\n'
                f"Add the other columns, though they may be empty, or give --{setting.replace('_', '-')}."
            )
        if column in self.trained.columns and column != used:
            raise RegraftError(
                f'{subject} has no column "{used}", from which the model was trained, and "{column}" was '
                f"another column of that data.\nAdd the column, or give --{setting.replace('_', '-')}."
            )
