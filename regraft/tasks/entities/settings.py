"""Settings of entity tagging."""

from typing import Literal

from regraft.settings import CommonSettings, EncoderOptions, LabelMapOptions, TextColumnOptions
from regraft.settings.base import Patterns, Text, Trait, setting

OffsetUnit = Literal["characters", "utf-16", "bytes", "lf"]


class EntitySettings(TextColumnOptions, LabelMapOptions, EncoderOptions, CommonSettings):
    HEADING = "Entity tagging"

    tag_column: Text | None = setting(
        None,
        "The key of the tags or spans; in CoNLL, the column's number from 1.",
        Trait.LIST,
        Trait.REMEMBERED,
    )
    tag_names: Patterns | None = setting(
        None, "Names for tags that are numbers, from 0, like O,B-PER,I-PER.", Trait.SOURCE, Trait.REMEMBERED
    )
    offsets: OffsetUnit | None = setting(
        None, "What a span's offsets count. lf is characters, with CR LF as one.", Trait.SOURCE
    )
    inclusive_ends: bool | None = setting(
        None, "A span's end is its last character, and not the one after.", Trait.SOURCE
    )
