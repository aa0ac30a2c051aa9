"""Settings for using a trained model: batch prediction and export."""

from typing import Literal

from regraft.settings.base import Number, Options, PathText, Trait, Whole, setting

MAX_TOP_K = 1000


class BatchOptions(Options):
    HEADING = "Predictions"

    top_k: Whole | None = setting(
        None, "List this many of the likeliest answers.", steps=["batch_predict"], unset=0, gt=0, le=MAX_TOP_K
    )
    threshold: Number | None = setting(
        None,
        "Abstain below this confidence. Default: the model's own, if any.",
        steps=["batch_predict"],
        ge=0,
        le=1,
    )
    explain: bool = setting(
        False,
        "Also give the words or the regions that spoke for a classifier's answer.",
        steps=["batch_predict"],
    )
    to_label: Whole = setting(
        100,
        "With --out: how many inputs to_label.csv proposes.",
        Trait.BATCH,
        steps=["batch_predict"],
        ge=0,
        le=2000,
    )
    fail_on_drift: bool = setting(
        False,
        "With --out: once all is written, fail unless no drift is found.",
        Trait.BATCH,
        steps=["batch_predict"],
    )
    dated: bool = setting(
        False,
        "With --out: write into a new subfolder, named by the time.",
        Trait.BATCH,
        steps=["batch_predict"],
    )


class ConversionOptions(Options):
    format: Literal["onnx", "litert"] = setting(
        "onnx", "The runtime that the file is for.", steps=["export_model"]
    )
    quantize: Literal["int8"] | None = setting(None, "Store and compute in 8 bits.", steps=["export_model"])
    max_score_drop: Number = setting(
        2,
        "With --data: the points that an int8 export may lose against the model.",
        steps=["export_model"],
        ge=0,
        le=100,
    )


class ServingOptions(Options):
    threshold: Number | None = BatchOptions.model_fields["threshold"]  # type: ignore[assignment]
    follow: bool = setting(False, "For a registry: change to each new current model, dropping no request.")
    poll_seconds: Number = setting(30, "With --follow: how often to ask the registry.", gt=0, le=86_400)
    name: str | None = setting(None, "The model's name in KServe's routes. Default: any name is answered.")
    max_batch_size: Whole = setting(32, "The most inputs that go through the network together.", gt=0, le=256)
    log: PathText | None = setting(
        None, "A folder for what is asked and answered, which predict --out reads. It holds users' data."
    )
    log_mb: Number = setting(500, "With --log: past this size, the oldest requests are removed.", ge=1)
