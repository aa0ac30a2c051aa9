"""Settings of text classification."""

from regraft.settings import ClassifierOptions, CommonSettings, EncoderOptions, ListOptions
from regraft.settings.base import Text, Trait, setting


class TextSettings(ListOptions, ClassifierOptions, EncoderOptions, CommonSettings):
    HEADING = "Text classification"

    text_column: Text | None = setting(
        None,
        "The texts' column: a name, or a number from 1.",
        Trait.LIST,
        Trait.REMEMBERED,
        steps=["batch_predict"],
    )
    text_addresses: bool | None = setting(
        None,
        "That column holds the addresses of files, which are read.",
        Trait.SOURCE,
        steps=["batch_predict"],
    )
