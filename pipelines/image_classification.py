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

    tuning = steps.mode == "fine-tune"
    backbone = steps.strip_head().outputs["backbone"]
    extracted = steps.extract_features(records=records, backbone=backbone, for_fine_tuning=tuning)
    features = extracted.after(counted).outputs["features"]
    findings = steps.audit_data(features=features).outputs["findings"]
    as_start = {"target_precision": 0.0} if tuning else {}
    trained = steps.fit_classifier(features=features, backbone=backbone, saved_model=not tuning, **as_start)
    if tuning:
        trained = steps.fine_tune(records=records, start=trained.outputs["model"]).after(counted)
    return steps.finish(trained.outputs["model"], records, findings=findings)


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
