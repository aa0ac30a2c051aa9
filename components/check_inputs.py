from typing import NamedTuple

from regraft.components._step import step


@step
def check_inputs(
    data: str,
    work: str,
    model: str = "facebook/dinov2-small",
    mode: str = "fine-tune",
    validation_data: str = "",
    test_data: str = "",
    preset: str = "default",
    image_size: int = 0,
    trainable_blocks: int = 0,
    augmentation: str = "",
    drop: str = "",
    keep: str = "",
    ema: bool = True,
    architecture: str = "",
    input_scaling: str = "",
    base_dir: str = "",
    image_column: str = "",
    label_column: str = "",
    split_column: str = "",
    group_column: str = "",
    separator: str = "",
    encoding: str = "",
    sheet: str = "",
    image_key: str = "",
    label_key: str = "",
    label_names: str = "",
    raw_shape: str = "",
    raw_dtype: str = "",
    vocab_file: str = "",
    bert_config_file: str = "",
    do_lower_case: str = "",
    max_seq_length: int = 0,
    doc_stride: int = 0,
    max_query_length: int = 0,
    task: str = "images",
    registry: str = "",
    results: str = "",
    measure: str = "",
    recorded: str = "",
    label_pattern: str = "",
    corrections: str = "",
    text_column: str = "",
    multi_label: str = "",
    label_separator: str = "",
    text_addresses: str = "",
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
        work: A folder that all steps share. The listing is stored there.
        model: A checkpoint, a registry, or a Hugging Face or keras.applications name.
        mode: "fine-tune", "features" or "scratch".
        validation_data: Validation data, in any form of `data`.
        test_data: Test data, in any form of `data`.
        preset: "default", or "fast" for a smaller input and fewer epochs.
        image_size: Side of the network's input. Default: the weights' own.
        trainable_blocks: Train only this many blocks, counted from the top.
        augmentation: How training images are augmented.
        drop: Also drop the tensors of these scopes or globs, separated by commas.
        keep: Keep these, though they look like a head.
        ema: Use averaged (EMA) weights where there are any.
        architecture: For bare Keras weights: a keras.applications name, or to_json()'s text in a file.
        input_scaling: What a Keras model expects, where its file does not say.
        base_dir: The folder or archive that holds the images.
        image_column: The images' column: a name, or a number from 1.
        label_column: The labels' column: a name, or a number from 1.
        split_column: The column that says train, val or test; or "none".
        group_column: Rows that agree here share a split; or "none".
        separator: One character, or comma, semicolon, tab, bar or space.
        encoding: The file's encoding, like cp932.
        sheet: The sheet of a workbook that is the list.
        image_key: The feature that holds the image.
        label_key: The feature that holds the label.
        label_names: A file that names numeric labels.
        raw_shape: For raw pixels: height, width and channels, like 28x28x1.
        raw_dtype: For raw pixels: their type.
        vocab_file: BERT's vocab.txt, if not beside the checkpoint.
        bert_config_file: BERT's bert_config.json, if not beside the checkpoint.
        do_lower_case: BERT's casing, "True" or "False". It must suit the vocabulary.
        max_seq_length: Tokens in a question's window, or kept of a text. Default: 384, or the model's.
        doc_stride: Tokens between windows. Default: 128.
        max_query_length: Longer questions are cut. Default: 64.
        task: The task's name, like "images", "qa" or "text".
        registry: The run's registry. If `model` names it too, the run starts from its current model.
        results: The run's output folder, from which the last run's verdict is removed.
        measure: That of `fine_tune`.
        recorded: Settings for a registry: lines like epochs=3, or only the name of one of these inputs.
        label_pattern: For labels in file names: a regular expression whose first group is the label.
        corrections: A file of corrected labels, as a report saves it.
        text_column: The texts' column: a name, or a number from 1.
        multi_label: Whether an example has any number of labels, "True" or "False". Default: told from
            the data.
        label_separator: Between the labels in a cell: a character, comma, semicolon, bar, space or none.
        text_addresses: Whether the texts' column holds the addresses of files, "True" or "False".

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
