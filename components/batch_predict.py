from kfp.dsl import HTML, Dataset, Input, Metrics, Model, Output

from regraft.components._step import step


@step
def batch_predict(
    predictions: Output[Dataset],
    report: Output[HTML],
    metrics: Output[Metrics],
    data: str = "",
    dataset: Input[Dataset] = None,
    model: str = "",
    trained: Input[Model] = None,
    results: str = "",
    work: str = "",
    task: str = "",
    # From the settings, by `make components`:
    base_dir: str = "",
    beam: str = "",
    data_format: str = "",
    dated: bool = False,
    doc_stride: int = 0,
    encoding: str = "",
    explain: bool = False,
    fail_on_drift: bool = False,
    id_column: str = "",
    image_column: str = "",
    image_key: str = "",
    keep_columns: str = "",
    label_column: str = "",
    label_key: str = "",
    max_answer_length: int = 0,
    max_query_length: int = 0,
    max_seq_length: int = 0,
    max_tokens: int = 0,
    multi_label: str = "",
    n_best_size: int = 0,
    null_score_diff_threshold: str = "",
    origin: str = "",
    precision: str = "mixed",
    raw_dtype: str = "",
    raw_shape: str = "",
    separator: str = "",
    sheet: str = "",
    slice_by: str = "",
    text_addresses: str = "",
    text_column: str = "",
    text_pair: str = "",
    threshold: str = "",
    to_label: int = 100,
    top_k: int = 0,
) -> None:
    """Predicts every row of any source, and checks for drift. Turn caching off for this step.

    Args:
        data: Any data that `check_inputs` takes, with or without labels.
        dataset: An artifact that holds the inputs, in place of `data`.
        model: A model folder, or a registry for its current model.
        trained: In place of `model`: the output of `fine_tune` or `fit_classifier`.
        results: A folder to copy the predictions and the report to.
        work: A folder that outlasts the step. With it, a retry resumes.
        task: Fail unless the model is for this task.
        base_dir: The folder or archive that holds the images.
        beam: Runs the steps that use Beam on "dataflow", on "dask ADDRESS", or by these Beam options.
        data_format: The form of the texts, in place of detection. One of: table, lines, label-first,
            fasttext, rasa, prodigy, doccano, spacy, label-studio, class-files, parallel.
        dated: With --out: write into a new subfolder, named by the time.
        doc_stride: Tokens between windows. Default: 128.
        encoding: The file's encoding, like cp932.
        explain: Also give the words or the regions that spoke for a classifier's answer.
        fail_on_drift: With --out: once all is written, fail unless no drift is found.
        id_column: The column that names each row, which the results keep; or "none". Default: one that
            plainly does.
        image_column: The images' column: a name, or a number from 1.
        image_key: In TFRecords or WebDataset: the feature that holds the image.
        keep_columns: Further columns that the results keep, like a,b.
        label_column: The labels' column: a name, or a number from 1. For several labels, like a,b,c.
        label_key: In TFRecords or WebDataset: the feature that holds the label.
        max_answer_length: The longest answer, in tokens. Default: 30.
        max_query_length: Longer questions are cut. Default: 64.
        max_seq_length: Tokens in one window of a text or a passage. Default: the model's, or 384 for
            questions.
        max_tokens: Tokens that are read of a text, in windows. Default: 16,384, or the model's.
        multi_label: An example has any number of labels. Default: only if the data leaves no doubt. Give
            "True" or "False".
        n_best_size: Answers to list. Default: 20.
        null_score_diff_threshold: Abstain above these odds. Default: tuned on validation data. Give it as
            text.
        origin: Where DATA came from, if it is a copy, for the report and the registry.
        precision: On a GPU: compute in 16 bits where that is safe, or all in float32. One of: mixed, float32.
        raw_dtype: For raw pixels: their type. One of: uint8, uint16, int32, int64, float16, float32, float64.
        raw_shape: For raw pixels: height, width and channels, like 28x28x1.
        separator: One character, or comma, semicolon, tab, bar or space.
        sheet: The sheet of a workbook that is the list.
        slice_by: Columns for each value of which scores and drift are told, like camera,site.
        text_addresses: That column holds the addresses of files, which are read. Give "True" or "False".
        text_column: The texts' column: a name, or a number from 1. For a document's parts or a pair, like
            a,b.
        text_pair: The two columns are a pair of texts, and not one document. Give "True" or "False".
        threshold: Abstain below this confidence. Default: the model's own, if any. Give it as text.
        to_label: With --out: how many inputs to_label.csv proposes.
        top_k: List this many of the likeliest answers.

    Returns:
        predictions: predictions.csv, rejected.csv, drift.json, to_label.csv and report.html.
        report: The HTML page.
        metrics: The counts of rows.
    """
    inputs = dict(locals())
    from regraft.steps import batch_predict

    batch_predict.run(**inputs)
