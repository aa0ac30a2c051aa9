"""Settings for reading data, splitting it and writing it as records."""

import enum
import re
import shlex
from typing import Any, Literal, Self, TypeVar

import pydantic

from regraft.settings.base import Number, Options, PathText, Patterns, Seed, Text, Trait, Whole, setting
from regraft.settings.reading import TrainedOptions

DATA_FORMS = "A folder of classes, an archive, a table, annotated texts, questions, or shards of them."

AUTO_SPLIT = "auto"
KEPT_COLUMN_SETTINGS = ("id_column", "keep_columns", "slice_by")
# These pass from model to model until the user changes them.
STANDING_SETTINGS = (*KEPT_COLUMN_SETTINGS, "none_label")

_MAX_REJECTED = 0.01
_BEAM_SECRET = re.compile(r"(?i)--\w*(password|secret|token|access_key)\w*[= ]|://[^/\s]*@|://[^\s?]*\?")


class DoubtKind(enum.StrEnum):
    """What stops a run, unless --allow names it."""

    BLANK_IMAGES = "blank-images"
    EMPTY_ANSWERS = "empty-answers"
    JOINED_LABELS = "joined-labels"
    MASKS = "masks"
    ODD_CLASSES = "odd-classes"
    SHARED_GROUPS = "shared-groups"
    SIMILAR_LABELS = "similar-labels"
    TWINS = "twins"
    UNKNOWN_NAMES = "unknown-names"
    UNKNOWN_TOKENS = "unknown-tokens"
    UNUSED_CORRECTIONS = "unused-corrections"
    UNUSED_SPLITS = "unused-splits"


class HeldOutOptions(Options):
    HEADING = "Splits and records"

    validation_data: PathText | None = setting(
        None, "Validation data, in any form of DATA.", Trait.DATA, steps=["check_inputs"]
    )
    test_data: PathText | None = setting(
        None, "Test data, in any form of DATA.", Trait.DATA, steps=["check_inputs"]
    )


class EncodingOptions(TrainedOptions):
    HEADING = "Reading data"

    encoding: str | None = setting(
        None, "The file's encoding, like cp932.", Trait.LIST, steps=["batch_predict"]
    )


class TableOptions(EncodingOptions):
    separator: str | None = setting(
        None, "One character, or comma, semicolon, tab, bar or space.", Trait.LIST, steps=["batch_predict"]
    )
    sheet: Text | None = setting(
        None,
        "The sheet of a workbook that is the list.",
        Trait.LIST,
        Trait.REMEMBERED,
        steps=["batch_predict"],
    )

    split_column: Text | None = setting(
        None, 'The column or key that says train, val or test; or "none".', Trait.LIST
    )
    group_column: Text | None = setting(
        None, 'Rows that agree in this column or key share a split; or "none".', Trait.LIST
    )
    id_column: Text | None = setting(
        None,
        'The column that names each row, which the results keep; or "none". Default: one that plainly does.',
        Trait.SOURCE,
        Trait.REMEMBERED,
        steps=["batch_predict"],
    )
    keep_columns: Patterns | None = setting(
        None,
        "Further columns that the results keep, like a,b.",
        Trait.SOURCE,
        Trait.REMEMBERED,
        steps=["batch_predict"],
    )
    slice_by: Patterns | None = setting(
        None,
        "Columns for each value of which scores and drift are told, like camera,site.",
        Trait.SOURCE,
        Trait.REMEMBERED,
        steps=["batch_predict"],
    )

    @pydantic.field_validator("separator")
    @classmethod
    def _one_character(cls, separator: str | None) -> str | None:
        separator = "tab" if separator == "\\t" else separator
        if separator is not None and not re.fullmatch(r'[^"\r\n]|comma|semicolon|tab|bar|space', separator):
            raise ValueError("should be one character, or comma, semicolon, tab, bar or space")
        return separator


class TextColumnOptions(TableOptions):
    text_column: Text | None = setting(
        None,
        "The texts' column: a name, or a number from 1. For a document's parts or a pair, like a,b.",
        Trait.LIST,
        Trait.REMEMBERED,
        steps=["batch_predict"],
    )


class LabelMapOptions(TableOptions):
    label_map: PathText | None = setting(
        None,
        "A YAML file that renames, merges or drops classes, with lines like old: new, or old: null.",
        Trait.FILE,
        Trait.SOURCE,
    )


class ListOptions(LabelMapOptions):
    """For data with labels. Each is needed only where the data leaves it open."""

    label_column: Text | None = setting(
        None,
        "The labels' column: a name, or a number from 1. For several labels, like a,b,c.",
        Trait.LIST,
        Trait.REMEMBERED,
        steps=["batch_predict"],
    )
    multi_label: bool | None = setting(
        None,
        "An example has any number of labels. Default: only if the data leaves no doubt.",
        Trait.SOURCE,
        steps=["batch_predict"],
    )
    label_separator: str | None = setting(
        None,
        "Between the labels in a cell: a character, comma, semicolon, bar, space or none.",
        Trait.LIST,
        Trait.REMEMBERED,
    )
    missing_labels: Patterns | None = setting(
        None,
        'Values that stand for no label, like "-1,NONE". An empty cell among 0 and 1 is "blank".',
        Trait.LIST,
        Trait.REMEMBERED,
    )
    none_label: Text | None = setting(
        None,
        "The label of examples that are out of scope, on which the model should abstain.",
        Trait.SOURCE,
        Trait.REMEMBERED,
    )
    label_names: PathText | None = setting(
        None, "A file that names numeric labels.", Trait.FILE, Trait.SOURCE
    )
    corrections: PathText | None = setting(
        None, "A file of corrected labels, as a report saves it.", Trait.FILE, Trait.SOURCE
    )

    def tolerated_share(self) -> float:
        """Returns --max-rejected, where the command has it."""
        return getattr(self, "max_rejected", _MAX_REJECTED)

    @pydantic.field_validator("label_separator")
    @classmethod
    def _one_between_labels(cls, separator: str | None) -> str | None:
        if separator is not None and not re.fullmatch(r".|comma|semicolon|bar|space|none", separator):
            raise ValueError("should be one character, or comma, semicolon, bar, space or none")
        return separator


class RecordOptions(Options):
    HEADING = "Splits and records"

    split: str = setting(
        AUTO_SPLIT,
        'Train/validation/test percentages, or "none". "auto" is 80/10/10, and cross-validates small data.',
        steps=["preprocess"],
    )
    split_seed: Seed = setting(0, "Salts the split and the order of records.", steps=["preprocess"])
    records_per_shard: Whole | None = setting(
        None, "Records in every shard but the last.", steps=["preprocess"], unset=0, gt=0
    )
    shards: Whole | None = setting(
        None, "Shards per split. Default: one per 100 MB.", steps=["preprocess"], unset=0, gt=0, le=10_000
    )
    compression: Literal["none", "gzip"] = setting("none", "Compression of the shards.", steps=["preprocess"])
    max_rejected: Number = setting(
        _MAX_REJECTED,
        "Share of rows that may be rejected. One is always allowed.",
        Trait.INCIDENTAL,
        steps=["preprocess"],
        ge=0,
        le=1,
    )
    allow: Patterns | None = setting(
        None,
        "Go on despite the doubt about the data that an error names, like masks.",
        Trait.REPEATED,
        steps=["check_inputs", "preprocess"],
    )
    keep_duplicates: bool = setting(False, "Keep identical files, all in one split.", steps=["preprocess"])
    beam: str | None = setting(
        None,
        'Runs the steps that use Beam on "dataflow", on "dask ADDRESS", or by these Beam options.',
        Trait.INCIDENTAL,
        steps=["preprocess", "extract_features", "batch_predict"],
    )

    @property
    def percentages(self) -> str:
        return "80/10/10" if self.split == AUTO_SPLIT else self.split

    def allows(self, kind: DoubtKind) -> bool:
        return kind in (self.allow or "").split(",")

    def allowing(self, *kinds: str) -> Self:
        """Returns a copy that allows more doubts."""
        return self.model_copy(update={"allow": ",".join(filter(None, (self.allow, *kinds)))})

    @pydantic.field_validator("allow")
    @classmethod
    def _known_doubts(cls, allow: str | None) -> str | None:
        kinds = {kind.strip() for kind in (allow or "").split(",")} - {""}
        if not kinds <= set(DoubtKind):
            raise ValueError(f"should be among {', '.join(DoubtKind)}")
        return ",".join(sorted(kinds)) or None

    @pydantic.field_validator("split")
    @classmethod
    def _three_percentages(cls, split: str) -> str:
        well_formed = re.fullmatch(r"\d+(\.\d+)?(/\d+(\.\d+)?){2}", split)
        if split not in ("none", AUTO_SPLIT) and not (
            well_formed and abs(sum(map(float, split.split("/"))) - 100) < 1e-6
        ):
            raise ValueError('should be three percentages that add up to 100, like 80/10/10, or "none"')
        return split

    @pydantic.field_validator("beam")
    @classmethod
    def _beam_options(cls, beam: str | None) -> str | None:
        if beam and not re.match(r"dataflow$|dask$|--", shlex.split(beam.strip() or "''")[0]):
            raise ValueError(
                'should be "dataflow", "dask tcp://HOST:8786", or options like "--runner=FlinkRunner"'
            )
        return beam

    @pydantic.model_validator(mode="before")
    @classmethod
    def _no_beam_secrets(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Runs before the field's own checks, whose messages show its value."""
        if _BEAM_SECRET.search(str(values.get("beam"))):
            raise ValueError(
                "--beam holds a password, a key or a token, and a pipeline's parameters are logged and "
                "stored. Give it to the runner in its environment or its own configuration."
            )
        return values

    @pydantic.model_validator(mode="after")
    def _one_way_to_shard(self) -> Self:
        if self.shards and self.records_per_shard:
            raise ValueError("--shards and --records-per-shard contradict each other. Give only one.")
        return self


ListOptionsT = TypeVar("ListOptionsT", bound=ListOptions)
