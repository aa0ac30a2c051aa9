"""The question answering pipeline."""

from typing import Any

from regraft.pipelines._resources import Steps
from regraft.pipelines._shared_steps import Graph, Outputs
from regraft.pipelines._signature import build_pipeline


def graph(steps: Graph) -> Outputs | None:
    backbone = steps.strip_head().outputs["backbone"]
    records = steps.preprocess(backbone=backbone, for_training=True).outputs["records"]
    steps.continue_if_changed(records)
    counted = steps.count_records(records=records)
    model = steps.fine_tune(records=records, start=backbone).after(counted).outputs["model"]
    return steps.finish(model, records)


def question_answering(gated: bool = False, placed: Steps | None = None) -> Any:
    """Builds the pipeline from questions and a BERT checkpoint to an evaluated model.

    Args:
        gated: Whether it takes a `registry`, and promotes the model there. It then has no outputs.
        placed: Gives the steps their images and machines. By default, they suit kfp's local runner.

    Returns:
        A kfp pipeline whose parameters are `work`, `results` and the settings of `regraft run` that apply.
    """
    return build_pipeline("qa", "fine-tune", gated, placed)
