"""Settings of text classification."""

from typing import Literal

from regraft.settings import ClassifierOptions, CommonSettings, EncoderOptions, ListOptions, TextColumnOptions
from regraft.settings.base import Trait, Whole, setting
from regraft.settings.classifier import search_of

DataFormat = Literal[
    "table",
    "lines",
    "label-first",
    "fasttext",
    "rasa",
    "prodigy",
    "doccano",
    "spacy",
    "label-studio",
    "class-files",
    "parallel",
]
DEFAULT_LENGTH = 256
DEFAULT_MAX_TOKENS = 16_384


class TextSettings(TextColumnOptions, ListOptions, ClassifierOptions, EncoderOptions, CommonSettings):
    HEADING = "Text classification"

    data_format: DataFormat | None = setting(
        None, "The form of the texts, in place of detection.", Trait.SOURCE, steps=["batch_predict"]
    )
    text_pair: bool | None = setting(
        None,
        "The two columns are a pair of texts, and not one document.",
        Trait.SOURCE,
        steps=["batch_predict"],
    )
    text_addresses: bool | None = setting(
        None,
        "That column holds the addresses of files, which are read.",
        Trait.SOURCE,
        steps=["batch_predict"],
    )
    max_tokens: Whole | None = setting(
        None,
        f"Tokens that are read of a text, in windows. Default: {DEFAULT_MAX_TOKENS:,}, or the model's.",
        Trait.LOADING,
        steps=["check_inputs", "preprocess", "batch_predict"],
        unset=0,
        ge=8,
        le=1 << 17,
    )
    transformers_compatible: bool = setting(
        False,
        "Choose only among the models that Transformers can run with the same answers.",
        steps=["check_inputs", "preprocess"],
    )

    def following_defaults(self) -> dict[str, object]:
        choices = set(self.search.split(",")) if self.search else self.unnamed()
        if self.transformers_compatible:
            return {"search": search_of(choices), "classifier": "logistic"}
        if "mode" not in choices and self.mode != "features" and not self.classes:
            return {"search": search_of(choices)}
        ngrams = {"ngrams"} if self.classifier in (None, "auto") else set()
        return {"search": search_of(choices | ngrams), "classifier": "auto"}

    def tokens_read(self, window: int) -> int:
        """Returns how many tokens of a text a new model reads. Transformers reads one window."""
        return self.max_tokens or (window if self.transformers_compatible else DEFAULT_MAX_TOKENS)
