from kfp.dsl import HTML, Dataset, Input, Metrics, Model, Output

from regraft.components._step import step


@step
def batch_predict(
    data: str,
    predictions: Output[Dataset],
    report: Output[HTML],
    metrics: Output[Metrics],
    model: str = "",
    trained: Input[Model] = None,
    results: str = "",
    work: str = "",
    dated: bool = False,
    top_k: int = 0,
    threshold: str = "",
    to_label: int = 100,
    beam: str = "",
    task: str = "",
    origin: str = "",
    base_dir: str = "",
    image_column: str = "",
    label_column: str = "",
    separator: str = "",
    encoding: str = "",
    sheet: str = "",
    image_key: str = "",
    label_key: str = "",
    raw_shape: str = "",
    raw_dtype: str = "",
    max_seq_length: int = 0,
    doc_stride: int = 0,
    max_query_length: int = 0,
    n_best_size: int = 0,
    max_answer_length: int = 0,
    null_score_diff_threshold: str = "",
    text_column: str = "",
    fail_on_drift: bool = False,
    text_addresses: str = "",
) -> None:
    """Predicts every row of any source, and checks for drift. Turn caching off for this step.

    Args:
        data: Any data that `check_inputs` takes, with or without labels.
        model: A model folder, or a registry for its current model.
        trained: In place of `model`: the output of `fine_tune` or `fit_classifier`.
        results: A folder to copy the predictions and the report to.
        work: A folder that outlasts the step. With it, a retry resumes.
        dated: Copy them into a new subfolder of `results`, named by the time.
        top_k: List this many of the likeliest answers.
        threshold: Abstain below this confidence, given as text. Default: the model's own, if any.
        to_label: How many inputs to_label.csv proposes.
        beam: Beam's pipeline options, or "dask ADDRESS". By default, it runs in the step's own process.
        task: Fail unless the model is for this task.
        origin: Where the data came from, if it is a copy.
        base_dir: The folder or archive that holds the images.
        image_column: The images' column: a name, or a number from 1.
        label_column: The labels' column, where it helps to find the images.
        separator: One character, or comma, semicolon, tab, bar or space.
        encoding: The file's encoding, like cp932.
        sheet: The sheet of a workbook that is the list.
        image_key: The feature that holds the image.
        label_key: The feature that holds the label, where it marks a tar file as WebDataset.
        raw_shape: For raw pixels: height, width and channels, like 28x28x1.
        raw_dtype: For raw pixels: their type.
        max_seq_length: Tokens in a question's window, or kept of a text. Default: the model's.
        doc_stride: Tokens between windows. Default: the model's.
        max_query_length: Longer questions are cut. Default: the model's.
        n_best_size: Answers to weigh. Default: the model's.
        max_answer_length: The longest answer, in tokens. Default: the model's.
        null_score_diff_threshold: Give no answer above these odds, given as text. Default: the model's.
        text_column: The texts' column: a name, or a number from 1.
        fail_on_drift: Stop at once if the model cannot check for drift. `check_drift` judges the batch.
        text_addresses: Whether the texts' column holds the addresses of files, "True" or "False".

    Returns:
        predictions: predictions.csv, rejected.csv, drift.json, to_label.csv and report.html.
        report: The HTML page.
        metrics: The counts of rows.
    """
    inputs = dict(locals())
    from regraft.steps import batch_predict

    batch_predict.run(**inputs)
