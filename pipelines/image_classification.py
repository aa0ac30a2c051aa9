"""The image classification pipeline."""

from typing import Any

from regraft.pipelines._resources import Steps
from regraft.pipelines._shared_steps import Graph, Outputs
from regraft.pipelines._signature import build_pipeline
from regraft.settings.model import Mode


def graph(steps: Graph) -> Outputs | None:
    records = steps.preprocess(for_training=True).outputs["records"]
    steps.continue_if_changed(records)
    counted = steps.count_records(records=records)
    if steps.mode == "scratch":
        trained = steps.fine_tune(records=records, scratch_model=steps.checked["checkpoint"]).after(counted)
        return steps.finish(trained.outputs["model"], records)

    return steps.classify(records, steps.strip_head().outputs["backbone"], counted)


def image_classification(mode: Mode = "fine-tune", gated: bool = False, placed: Steps | None = None) -> Any:
    """Builds the pipeline from labelled images to an evaluated classifier.

    Args:
        mode: "fine-tune", "features" or "scratch".
        gated: Whether it takes a `registry`, and promotes the model there. It then has no outputs.
        placed: Gives the steps their images and machines. By default, they suit kfp's local runner.

    Returns:
        A kfp pipeline whose parameters are `work`, `results` and the settings of `regraft run` that apply.
    """
    return build_pipeline("images", mode, gated, placed)
