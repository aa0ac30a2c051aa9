"""Settings that choose the checkpoint, and say how to read it."""

from typing import Literal

from regraft.settings.base import Options, PathText, Patterns, Trait, Whole, setting

Mode = Literal["fine-tune", "features", "scratch"]
InputScaling = Literal["minus-one-to-one", "zero-to-one", "imagenet", "caffe", "none"]


class ModelOptions(Options):
    model: PathText | None = setting(
        None,
        "A checkpoint, a registry, or a Hugging Face or keras.applications name. Default: the task's.",
        Trait.COMMON,
        Trait.PATH,
    )
    mode: Mode = setting(
        "fine-tune",
        "features: leave the backbone frozen. scratch: no checkpoint.",
        Trait.COMMON,
        Trait.RUNNER,
    )


class StripOptions(Options):
    HEADING = "Checkpoint"

    drop: Patterns | None = setting(
        None,
        "Also drop the tensors of this scope or glob.",
        Trait.REPEATED,
        steps=["check_inputs", "strip_head"],
    )
    keep: Patterns | None = setting(
        None,
        "Keep these, though they look like a head.",
        Trait.REPEATED,
        steps=["check_inputs", "strip_head"],
    )
    ema: bool = setting(
        True, "Use averaged (EMA) weights where there are any.", steps=["check_inputs", "strip_head"]
    )


class KerasOptions(Options):
    HEADING = "Checkpoint"

    architecture: PathText | None = setting(
        None,
        "For bare Keras weights: a keras.applications name, or to_json()'s text in a file.",
        Trait.FILE,
        steps=["check_inputs", "strip_head"],
    )
    input_scaling: InputScaling | None = setting(
        None, "What a Keras model expects, where its file does not say.", steps=["check_inputs", "strip_head"]
    )


class BertFileOptions(Options):
    HEADING = "Checkpoint"

    vocab_file: PathText | None = setting(
        None,
        "BERT's vocab.txt, if not beside the checkpoint.",
        Trait.FILE,
        Trait.LOADING,
        steps=["check_inputs", "strip_head"],
    )
    bert_config_file: PathText | None = setting(
        None,
        "BERT's bert_config.json, if not beside the checkpoint.",
        Trait.FILE,
        Trait.LOADING,
        steps=["check_inputs", "strip_head"],
    )
    do_lower_case: bool | None = setting(
        None,
        "BERT's casing. It must suit the vocabulary.",
        Trait.LOADING,
        steps=["check_inputs", "strip_head"],
    )


class EncoderOptions(BertFileOptions):
    """For a task that reads text."""

    HEADING = "Models that read text"

    max_seq_length: Whole | None = setting(
        None,
        "Tokens in one window of a text or a passage. Default: the model's, or 384 for questions.",
        Trait.LOADING,
        steps=["check_inputs", "preprocess", "batch_predict"],
        unset=0,
        ge=8,
    )


class CheckpointOptions(BertFileOptions, KerasOptions, StripOptions):
    """For opening a checkpoint of any kind."""
