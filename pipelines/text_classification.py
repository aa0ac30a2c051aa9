"""The text classification pipeline."""

from typing import Any

from regraft.pipelines._resources import Steps
from regraft.pipelines._shared_steps import Graph, Outputs
from regraft.pipelines._signature import build_pipeline
from regraft.settings.model import Mode


def graph(steps: Graph) -> Outputs | None:
    backbone = steps.strip_head().outputs["backbone"]
    records = steps.preprocess(backbone=backbone, for_training=True).outputs["records"]
    steps.continue_if_changed(records)
    return steps.classify(records, backbone, steps.count_records(records=records))


def text_classification(mode: Mode = "fine-tune", gated: bool = False, placed: Steps | None = None) -> Any:
    """Builds the pipeline from labelled texts to an evaluated classifier.

    Args:
        mode: "fine-tune" or "features".
        gated: Whether it takes a `registry`, and promotes the model there. It then has no outputs.
        placed: Gives the steps their images and machines. By default, they suit kfp's local runner.

    Returns:
        A kfp pipeline whose parameters are `work`, `results` and the settings of `regraft run` that apply.
    """
    return build_pipeline("text", mode, gated, placed)
