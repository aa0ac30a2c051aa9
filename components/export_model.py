from kfp.dsl import Dataset, Input, Metrics, Model, Output

from regraft.components._step import step


@step
def export_model(
    model: Input[Model],
    exported: Output[Model],
    metrics: Output[Metrics],
    records: Input[Dataset] = None,
    format: str = "onnx",
    quantize: str = "",
    split: str = "test",
    max_score_drop: float = 2.0,
    code: str = "",
) -> None:
    """Writes a model as ONNX or LiteRT, and fails unless it agrees with the model in that runtime.

    Args:
        model: The output of `fine_tune` or `fit_classifier`.
        records: The output of `preprocess`. With it, the export is checked and scored on real data.
        format: "onnx" or "litert".
        quantize: "int8" stores the weights in 8 bits.
        split: The split of `records` to score.
        max_score_drop: The points that an int8 export may lose against the model.
        code: The output of `check_inputs`. It only makes kfp's cache key follow the library's code.

    Returns:
        exported: model.onnx or model.tflite, export.json, and for text the tokenizer.
        metrics: Its size, its latency and its score.
    """
    inputs = dict(locals())
    from regraft.steps import export_model

    export_model.run(**inputs)
