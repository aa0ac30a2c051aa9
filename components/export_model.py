from kfp.dsl import Dataset, Input, Metrics, Model, Output

from regraft.components._step import step


@step
def export_model(
    model: Input[Model],
    exported: Output[Model],
    metrics: Output[Metrics],
    records: Input[Dataset] = None,
    split: str = "test",
    code: str = "",
    # From the settings, by `make components`:
    format: str = "onnx",
    max_score_drop: float = 2.0,
    quantize: str = "",
) -> None:
    """Writes a model as ONNX or LiteRT, and fails unless it agrees with the model in that runtime.

    Args:
        model: The output of `fine_tune` or `fit_classifier`.
        records: The output of `preprocess`. With it, the export is checked and scored on real data.
        split: The split of `records` to score.
        code: The output of `check_inputs`. It only makes kfp's cache key follow the library's code.
        format: The runtime that the file is for. One of: onnx, litert.
        max_score_drop: With --data: the points that an int8 export may lose against the model.
        quantize: Store and compute in 8 bits. One of: int8.

    Returns:
        exported: model.onnx or model.tflite, export.json, and for text the tokenizer.
        metrics: Its size, its latency and its score.
    """
    inputs = dict(locals())
    from regraft.steps import export_model

    export_model.run(**inputs)
