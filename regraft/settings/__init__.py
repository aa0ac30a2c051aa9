"""Every setting, declared once. Flags, settings files and pipeline parameters all follow from here."""

import re
import shlex
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from regraft.settings.base import Number, Options, PathText, Patterns, Seed, Text, Whole
from regraft.settings.cloud import Cloud, Platform

Mode = Literal["fine-tune", "features", "scratch"]
Augmentation = Literal["tokens", "strong", "crop-flip", "crop", "none"]
InputScaling = Literal["minus-one-to-one", "zero-to-one", "imagenet", "caffe", "none"]
RawType = Literal["uint8", "uint16", "int32", "int64", "float16", "float32", "float64"]

DATA_FORMS = "A folder of classes, an archive, a list (CSV, JSONL, .xlsx), TFRecords or a SQuAD file."
DEFAULT_MODEL = "facebook/dinov2-small"
DEFAULT_QA_MODEL = "google-bert/bert-base-uncased"
DEFAULT_SCRATCH_MODEL = "resnet18"


PATTERN_SETTINGS = ("drop", "keep")
# Groups of settings by name. FILE_SETTINGS each name one file, and no step is given RUNNER_SETTINGS.
FILE_SETTINGS = ("label_names", "vocab_file", "bert_config_file", "architecture")
DATA_SETTINGS = ("data", "validation_data", "test_data")
PATH_SETTINGS = (*DATA_SETTINGS, "base_dir", "model", *FILE_SETTINGS)
LIST_SETTINGS = (
    "base_dir",
    "image_column",
    "label_column",
    "split_column",
    "group_column",
    "separator",
    "encoding",
    "sheet",
)
REGISTRY_SETTINGS = ("registry", "min_score", "max_drop", "max_shrink")
RUNNER_SETTINGS = {"out", "mode", "task", "on", "cloud"}


class SourceOptions(Options):
    """How to read the data. Each is needed only where the data leaves it open."""

    base_dir: PathText | None = Field(
        default=None, description="For a list: the folder or archive that holds its images."
    )
    image_column: Text | None = Field(default=None, description="For a list: a name, or a number from 1.")
    label_column: Text | None = Field(default=None, description="For a list: a name, or a number from 1.")
    split_column: Text | None = Field(
        default=None, description='For a list: the column that says train, val or test; or "none".'
    )
    group_column: Text | None = Field(
        default=None, description='For a list: rows that agree here share a split; or "none".'
    )
    separator: str | None = Field(
        default=None, description="For a list: one character, or comma, semicolon, tab, bar or space."
    )
    encoding: str | None = Field(default=None, description="For a list: its encoding, like cp932.")
    sheet: Text | None = Field(default=None, description="For a workbook: the sheet that is the list.")
    image_key: str | None = Field(default=None, description="For TFRecords: the feature with the image.")
    label_key: str | None = Field(default=None, description="For TFRecords: the feature with the label.")
    label_names: PathText | None = Field(default=None, description="A file that names numeric labels.")
    raw_shape: str | None = Field(
        default=None, description="For TFRecords of raw pixels: height, width and channels, like 28x28x1."
    )
    raw_dtype: RawType | None = Field(default=None, description="For TFRecords of raw pixels: their type.")

    @pydantic.field_validator("separator")
    @classmethod
    def _one_character(cls, separator: str | None) -> str | None:
        separator = "tab" if separator == "\\t" else separator
        if separator is not None and not re.fullmatch(r'[^"\r\n]|comma|semicolon|tab|bar|space', separator):
            raise ValueError("should be one character, or comma, semicolon, tab, bar or space")
        return separator

    @pydantic.field_validator("raw_shape")
    @classmethod
    def _three_sides(cls, shape: str | None) -> str | None:
        if shape is not None and not re.fullmatch(r"[1-9]\d{0,5}[x,][1-9]\d{0,5}[x,][134]", shape):
            raise ValueError("should be height, width and 1, 3 or 4 channels, like 28x28x1")
        return shape


class WindowOptions(Options):
    max_seq_length: Whole | None = Field(
        default=None, ge=8, description="For questions: tokens in a window. Default: 384."
    )
    doc_stride: Whole | None = Field(
        default=None, gt=0, description="For questions: the step between windows. Default: 128."
    )
    max_query_length: Whole | None = Field(
        default=None, gt=0, description="For questions: longer ones are cut. Default: 64."
    )


class AnswerOptions(Options):
    n_best_size: Whole | None = Field(
        default=None, gt=0, le=1000, description="For questions: answers to list. Default: 20."
    )
    max_answer_length: Whole | None = Field(
        default=None, gt=0, description="For questions: in tokens. Default: 30."
    )
    null_score_diff_threshold: Number | None = Field(
        default=None,
        description="For questions: abstain above these odds. Default: tuned on validation data.",
    )


class PreprocessOptions(WindowOptions):
    split: str = Field(default="80/10/10", description='Train/validation/test percentages, or "none".')
    split_seed: Seed = Field(default=0, description="Salts the split and the order of records.")
    records_per_shard: Whole | None = Field(
        default=None, gt=0, description="Records in every shard but the last."
    )
    shards: Whole | None = Field(
        default=None, gt=0, le=10_000, description="Shards per split. Default: one per 100 MB."
    )
    compression: Literal["none", "gzip"] = Field(default="none", description="Compression of the shards.")
    max_rejected: Number = Field(
        default=0.01, ge=0, le=1, description="Share of rows that may be rejected. One is always allowed."
    )
    keep_duplicates: bool = Field(default=False, description="Keep identical files, all in one split.")
    beam: str | None = Field(
        default=None,
        description='Runs preprocessing and feature extraction on "dataflow", or by these Beam options.',
    )

    @pydantic.field_validator("split")
    @classmethod
    def _three_percentages(cls, split: str) -> str:
        well_formed = re.fullmatch(r"\d+(\.\d+)?(/\d+(\.\d+)?){2}", split)
        if split != "none" and not (well_formed and abs(sum(map(float, split.split("/"))) - 100) < 1e-6):
            raise ValueError('should be three percentages that add up to 100, like 80/10/10, or "none"')
        return split

    @pydantic.field_validator("beam")
    @classmethod
    def _beams_flags(cls, beam: str | None) -> str | None:
        if beam and not re.match(r"dataflow$|--", shlex.split(beam.strip() or "''")[0]):
            raise ValueError('should be "dataflow", or options like "--runner=FlinkRunner"')
        return beam

    @pydantic.model_validator(mode="after")
    def _one_way_to_shard(self) -> Self:
        if self.shards and self.records_per_shard:
            raise ValueError("--shards and --records-per-shard contradict each other. Give only one.")
        return self


class _BertFiles(Options):
    vocab_file: PathText | None = Field(
        default=None, description="BERT's vocab.txt, if not beside the checkpoint."
    )
    bert_config_file: PathText | None = Field(
        default=None, description="BERT's bert_config.json, if not beside the checkpoint."
    )
    do_lower_case: bool | None = Field(
        default=None, description="BERT's casing. It must suit the vocabulary."
    )


class CheckpointOptions(_BertFiles):
    drop: Patterns | None = Field(default=None, description="Also drop the tensors of this scope or glob.")
    keep: Patterns | None = Field(default=None, description="Keep these, though they look like a head.")
    ema: bool = Field(default=True, description="Use averaged (EMA) weights where there are any.")
    architecture: PathText | None = Field(
        default=None,
        description="For bare Keras weights: a keras.applications name, or to_json()'s text in a file.",
    )
    input_scaling: InputScaling | None = Field(
        default=None, description="What a Keras model expects, where its file does not say."
    )


ImageSize = Annotated[
    Whole | None, Field(ge=16, le=1024, description="Side of the network's input. Default: the weights' own.")
]


class IngestOptions(PreprocessOptions, SourceOptions):
    validation_data: PathText | None = Field(
        default=None, description="Validation data, in any form of DATA."
    )
    test_data: PathText | None = Field(default=None, description="Test data, in any form of DATA.")


class PreprocessCommandOptions(_BertFiles, IngestOptions):
    model: PathText | None = Field(
        default=None, description=f"For questions: whose vocabulary. Default: {DEFAULT_QA_MODEL}."
    )


class PredictOptions(AnswerOptions, WindowOptions, _BertFiles):
    pass


class EvaluateOptions(PredictOptions, SourceOptions):
    max_rejected: Number = PreprocessOptions.model_fields["max_rejected"]  # type: ignore[assignment]
    keep_duplicates: bool = Field(
        default=False, description="Score identical examples as often as they occur."
    )


class ExtractOptions(PreprocessOptions, SourceOptions, CheckpointOptions):
    model: PathText = Field(default=DEFAULT_MODEL, description="Any checkpoint that regraft run takes.")
    image_size: ImageSize = None


class _FittingOptions(Options):
    class_weights: bool = Field(default=False, description="Weigh each class equally, however rare.")
    seed: Seed = Field(default=0, description="Seeds initial weights, example order and augmentation.")


class ClassifierOptions(_FittingOptions):
    classifier: Literal["svm", "logistic"] | None = Field(
        default=None,
        description="Head fitted on frozen features. Default: svm in features mode, else logistic.",
    )


class TrainingOptions(AnswerOptions, _FittingOptions):
    """Settings left unset come from the recipe for the model and the device."""

    preset: Literal["default", "fast"] = Field(
        default="default", description="fast: smaller input, fewer epochs."
    )
    image_size: ImageSize = None
    epochs: Whole | None = Field(
        default=None, gt=0, le=100_000, description="Most passes over the training split."
    )
    batch_size: Whole | None = Field(
        default=None, gt=0, le=65_536, description="Examples a step, over all devices."
    )
    learning_rate: Number | None = Field(default=None, gt=0, description="Peak learning rate.")
    accumulation_steps: Whole = Field(
        default=1, gt=0, le=1024, description="Take each batch in this many parts, to save memory."
    )
    warmup_proportion: Number = Field(
        default=0.1, ge=0, le=1, description="Share of the steps in which the rate rises."
    )
    weight_decay: Number | None = Field(
        default=None, ge=0, description="AdamW's decay. Biases and norms are spared."
    )
    patience: Whole | None = Field(
        default=None, gt=0, le=100_000, description="Stop after this many epochs without a gain."
    )
    trainable_blocks: Whole | None = Field(
        default=None, gt=0, le=1000, description="Train only this many blocks, counted from the top."
    )
    augmentation: Augmentation | None = Field(default=None, description="How training examples are varied.")


class GateOptions(Options):
    min_score: Number = Field(
        default=0, ge=0, le=100, description="With --registry: a floor for accuracy or F1, in points."
    )
    max_drop: Number = Field(
        default=1, ge=0, le=100, description="With --registry: points by which a new model may be worse."
    )

    @pydantic.field_validator("min_score")
    @classmethod
    def _in_points(cls, score: float) -> float:
        if 0 < score <= 1:
            raise ValueError(f"it is in points from 0 to 100. Write {100 * score:g}")
        return score


class _RetrainingOptions(GateOptions):
    registry: PathText | None = Field(
        default=None, description="Keeps versions and promotes the good ones: a folder, or vertex://MODEL."
    )
    max_shrink: Number = Field(
        default=0.2, ge=0, le=1, description="With --registry: the share of rows that may go missing."
    )
    feature_cache_gb: Number = Field(default=5, ge=0, description="Room for frozen features; 0 keeps none.")

    @pydantic.model_validator(mode="after")
    def _has_a_registry(self) -> Self:
        changed = self.model_dump(include=set(REGISTRY_SETTINGS), exclude_defaults=True)
        if changed and not self.registry:
            raise ValueError(f"--{next(iter(changed)).replace('_', '-')} needs --registry.")
        return self


class _Inputs(Options):
    data: PathText = Field(default="", description=DATA_FORMS)
    out: PathText = Field(default="", description="Folder for the results.")


class _Model(Options):
    task: Literal["images", "qa"] | None = Field(default=None, description="Default: told from DATA.")
    model: PathText | None = Field(
        default=None,
        description="A checkpoint, a registry, or a Hugging Face or keras.applications name. "
        f"Default: {DEFAULT_MODEL}; from scratch, {DEFAULT_SCRATCH_MODEL}; "
        f"for questions, {DEFAULT_QA_MODEL}.",
    )
    mode: Mode = Field(
        default="fine-tune", description="features: leave the backbone frozen. scratch: no checkpoint."
    )


class CheckOptions(IngestOptions, CheckpointOptions, _Model):
    pass


class Settings(_RetrainingOptions, TrainingOptions, ClassifierOptions, CheckOptions, _Inputs):
    """Everything about a run. Names are those of the flags of `regraft run`."""

    on: Platform = Field(default="local", description="Where the steps run.")
    cloud: Cloud = Field(default_factory=Cloud)

    def data_paths(self) -> dict[str, str]:
        return {name: path for name in DATA_SETTINGS if (path := getattr(self, name))}

    @property
    def uses_dataflow(self) -> bool:
        return (self.beam or "").startswith("dataflow")

    @pydantic.model_validator(mode="after")
    def _suits_the_platform(self) -> Self:
        if self.on == "kubeflow" and any(machine.is_custom_job for machine in self.cloud.steps.values()):
            raise ValueError("machine_type, disk_gb, spot and workers need --on vertex.")
        if self.on == "kubeflow" and re.search(r"dataflow|--runner", self.beam or ""):
            raise ValueError(
                "On Kubeflow a step's outputs lie in its own pod, so --beam cannot name another runner."
            )
        if self.uses_dataflow and (self.on != "vertex" or not self.cloud.dataflow_image):
            raise ValueError(
                "--beam dataflow needs --on vertex, and dataflow_image under cloud: in --config."
            )
        return self

    @pydantic.model_validator(mode="after")
    def _has_every_split(self) -> Self:
        shares = [0.0] * 3 if self.split == "none" else [float(part) for part in self.split.split("/")]
        if not all(
            share or given
            for share, given in zip(shares, (None, self.validation_data, self.test_data), strict=True)
        ):
            raise ValueError(
                f"--split {self.split} leaves out a split, and a run needs all three. Try --split 80/10/10."
            )
        return self

    def parameters(self, task: str = "images") -> dict[str, Any]:
        """The settings as pipeline parameters. Those left unset are left out."""
        for_images = DEFAULT_SCRATCH_MODEL if self.mode == "scratch" else DEFAULT_MODEL
        model = self.model or (DEFAULT_QA_MODEL if task == "qa" else for_images)
        classifier = self.classifier or ("svm" if self.mode == "features" else "logistic")
        values = self.model_dump(exclude=RUNNER_SETTINGS) | {"model": model, "classifier": classifier}
        return {name: value for name, value in values.items() if value is not None}
