"""Settings of text classification."""

from regraft.settings.base import Options, Text, Trait, Whole, setting
from regraft.settings.classifier import FeatureCacheOptions, HeadOptions
from regraft.settings.data import ListOptions
from regraft.settings.qa import BertFileOptions, WindowOptions

DEFAULT_TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
GPU_TEXT_MODEL = "FacebookAI/roberta-base"


class TextListOptions(Options):
    HEADING = "Reading lists"

    text_column: Text | None = setting(None, "The texts' column: a name, or a number from 1.", Trait.LIST)
    text_addresses: bool | None = setting(None, "That column holds the addresses of files, which are read.")


class TextSettings(BertFileOptions, TextListOptions, ListOptions, HeadOptions, FeatureCacheOptions):
    """Every setting of the task."""

    max_seq_length: Whole | None = WindowOptions.model_fields["max_seq_length"]  # type: ignore[assignment]
