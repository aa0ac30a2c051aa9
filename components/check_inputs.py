from typing import NamedTuple

from kfp.dsl import Dataset, Input

from regraft.components._step import step


@step
def check_inputs(
    work: str,
    data: str = "",
    dataset: Input[Dataset] = None,
    validation_dataset: Input[Dataset] = None,
    test_dataset: Input[Dataset] = None,
    model: str = "facebook/dinov2-small",
    mode: str = "fine-tune",
    task: str = "images",
    registry: str = "",
    results: str = "",
    recorded: str = "",
    # From the settings, by `make components`:
    allow: str = "",
    architecture: str = "",
    augmentation: str = "",
    base_dir: str = "",
    bert_config_file: str = "",
    class_precision: str = "",
    classes: str = "",
    classifier: str = "",
    corrections: str = "",
    data_format: str = "",
    do_lower_case: str = "",
    doc_stride: int = 0,
    drop: str = "",
    ema: bool = True,
    encoding: str = "",
    group_column: str = "",
    id_column: str = "",
    image_column: str = "",
    image_key: str = "",
    image_size: int = 0,
    inclusive_ends: str = "",
    input_scaling: str = "",
    keep: str = "",
    keep_columns: str = "",
    label_column: str = "",
    label_key: str = "",
    label_map: str = "",
    label_names: str = "",
    label_pattern: str = "",
    label_separator: str = "",
    max_answer_length: int = 0,
    max_latency_ms: float = 0.0,
    max_query_length: int = 0,
    max_seq_length: int = 0,
    max_size_mb: float = 0.0,
    max_tokens: int = 0,
    measure: str = "",
    missing_labels: str = "",
    mlflow: str = "",
    multi_label: str = "",
    n_best_size: int = 0,
    none_label: str = "",
    null_score_diff_threshold: str = "",
    offsets: str = "",
    preset: str = "default",
    raw_dtype: str = "",
    raw_shape: str = "",
    search: str = "",
    separator: str = "",
    sheet: str = "",
    slice_by: str = "",
    split_column: str = "",
    tag_column: str = "",
    tag_names: str = "",
    test_data: str = "",
    text_addresses: str = "",
    text_column: str = "",
    text_pair: str = "",
    time_limit: str = "",
    trainable_blocks: int = 0,
    transformers_compatible: bool = False,
    validation_data: str = "",
    vocab_file: str = "",
) -> NamedTuple(  # type: ignore[valid-type]
    "Outputs",
    listing=str,
    checkpoint=str,
    checkpoint_fingerprint=str,
    image_size=int,
    code=str,
    base=str,
    began=str,
    settings=str,
):
    """Checks and fingerprints the data and the model. Turn caching off for this step.

    Args:
        data: A folder of classes, an archive, a table of images, texts or questions, or shards of them.
        dataset: An artifact that holds the data, in place of `data`.
        validation_dataset: Likewise, in place of `validation_data`.
        test_dataset: Likewise, in place of `test_data`.
        work: A folder that all steps share. The listing is stored there.
        model: A checkpoint, a registry, or a Hugging Face or keras.applications name.
        mode: "fine-tune", "features" or "scratch".
        task: The task's name, like "images", "qa" or "text".
        registry: The run's registry. If `model` names it too, the run starts from its current model.
        results: The run's output folder, from which the last run's verdict is removed.
        recorded: Settings for a registry: lines like epochs=3, or only the name of one of these inputs.
        allow: Go on despite the doubt about the data that an error names, like masks.
        architecture: For bare Keras weights: a keras.applications name, or to_json()'s text in a file.
        augmentation: How training images are augmented. One of: tokens, patches, strong, crop-flip, crop,
            none.
        base_dir: The folder or archive that holds the images.
        bert_config_file: BERT's bert_config.json, if not beside the checkpoint.
        class_precision: A target of its own for one class's answers, like fraud=0.99.
        classes: A file with a class on each line, as name or name: description. DATA then needs few labels or
            none.
        classifier: Head fitted on frozen features. Default: auto, the best of linear and kernel heads. One
            of: auto, svm, logistic.
        corrections: A file of corrected labels, as a report saves it.
        data_format: The form of the texts, in place of detection. One of: table, lines, label-first,
            fasttext, rasa, prodigy, doccano, spacy, label-studio, class-files, parallel.
        do_lower_case: BERT's casing. It must suit the vocabulary. Give "True" or "False".
        doc_stride: Tokens between windows. Default: 128.
        drop: Also drop the tensors of this scope or glob.
        ema: Use averaged (EMA) weights where there are any.
        encoding: The file's encoding, like cp932.
        group_column: Rows that agree in this column or key share a split; or "none".
        id_column: The column that names each row, which the results keep; or "none". Default: one that
            plainly does.
        image_column: The images' column: a name, or a number from 1.
        image_key: In TFRecords or WebDataset: the feature that holds the image.
        image_size: Side of the network's input. Default: the weights' own.
        inclusive_ends: A span's end is its last character, and not the one after. Give "True" or "False".
        input_scaling: What a Keras model expects, where its file does not say. One of: minus-one-to-one,
            zero-to-one, imagenet, caffe, none.
        keep: Keep these, though they look like a head.
        keep_columns: Further columns that the results keep, like a,b.
        label_column: The labels' column: a name, or a number from 1. For several labels, like a,b,c.
        label_key: In TFRecords or WebDataset: the feature that holds the label.
        label_map: A YAML file that renames, merges or drops classes, with lines like old: new, or old: null.
        label_names: A file that names numeric labels.
        label_pattern: For labels in file names: a regular expression whose first group is the label.
        label_separator: Between the labels in a cell: a character, comma, semicolon, bar, space or none.
        max_answer_length: The longest answer, in tokens. Default: 30.
        max_latency_ms: Choose a model that takes at most this for one input on one thread, in ONNX. It may be
            in int8.
        max_query_length: Longer questions are cut. Default: 64.
        max_seq_length: Tokens in one window of a text or a passage. Default: the model's, or 384 for
            questions.
        max_size_mb: Choose a model whose ONNX file has at most this size. It may be in int8.
        max_tokens: Tokens that are read of a text, in windows. Default: 16,384, or the model's.
        measure: Chooses the head and the epoch, and the gate judges by it: accuracy, balanced-accuracy or
            macro-f1; with several labels, macro-f1, micro-f1 or mean-average-precision. Default: the first;
            with --class-weights and one label, balanced-accuracy; for entities, micro-f1; for questions, f1.
        missing_labels: Values that stand for no label, like "-1,NONE". An empty cell among 0 and 1 is
            "blank".
        mlflow: Record the run and its model at this MLflow tracking URI. With --registry, move the alias
            champion.
        multi_label: An example has any number of labels. Default: only if the data leaves no doubt. Give
            "True" or "False".
        n_best_size: Answers to list. Default: 20.
        none_label: The label of examples that are out of scope, on which the model should abstain.
        null_score_diff_threshold: Abstain above these odds. Default: tuned on validation data. Give it as
            text.
        offsets: What a span's offsets count. lf is characters, with CR LF as one. One of: characters, utf-16,
            bytes, lf.
        preset: fast: smaller input, fewer epochs. One of: default, fast.
        raw_dtype: For raw pixels: their type. One of: uint8, uint16, int32, int64, float16, float32, float64.
        raw_shape: For raw pixels: height, width and channels, like 28x28x1.
        search: What a run chooses by measuring: none, or some of model,mode,ngrams,size,view. A run's default
            is whatever no flag names.
        separator: One character, or comma, semicolon, tab, bar or space.
        sheet: The sheet of a workbook that is the list.
        slice_by: Columns for each value of which scores and drift are told, like camera,site.
        split_column: The column or key that says train, val or test; or "none".
        tag_column: The key of the tags or spans; in CoNLL, the column's number from 1.
        tag_names: Names for tags that are numbers, from 0, like O,B-PER,I-PER.
        test_data: Test data, in any form of DATA.
        text_addresses: That column holds the addresses of files, which are read. Give "True" or "False".
        text_column: The texts' column: a name, or a number from 1. For a document's parts or a pair, like
            a,b.
        text_pair: The two columns are a pair of texts, and not one document. Give "True" or "False".
        time_limit: End the whole run within this time, like 90s, 10m or 2h. Downloads and a cloud's queue are
            apart.
        trainable_blocks: Train only this many blocks, counted from the top.
        transformers_compatible: Choose only among the models that Transformers can run with the same answers.
        validation_data: Validation data, in any form of DATA.
        vocab_file: BERT's vocab.txt, if not beside the checkpoint.

    Returns:
        listing: The path of a list of every file, for `preprocess`. It changes when the data does.
        checkpoint: The checkpoint for `strip_head`, or from scratch the architecture's name.
        checkpoint_fingerprint: A hash of the checkpoint's content, for `strip_head`.
        image_size: The side of the network's input, or 0 if it takes no images.
        code: A hash of the library, for every cached step.
        base: Identifies the checkpoint, for `check_changes` and `promote`.
        began: When the data was read, for `promote`.
        settings: `recorded` with every value filled in, for `check_changes` and `promote`.
    """
    inputs = dict(locals())
    from regraft.steps import check_inputs

    return check_inputs.run(**inputs)
