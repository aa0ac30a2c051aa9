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
) -> NamedTuple(  # type: ignore[valid-type]
    "Outputs",
    listing=str,
    checkpoint=str,
    checkpoint_fingerprint=str,
    image_size=int,
    code=str,
    base=str,
    began=str,
):
    """Resolves and fingerprints the data and the model. Turn caching off for this step."""
    import dataclasses

    from regraft.evaluation.run_outputs import forget_verdict
    from regraft.settings import CheckpointOptions, Settings, SourceOptions, TrainingOptions, WindowOptions
    from regraft.steps import check_inputs as inputs
    from regraft.steps._context import forget_failure, step
    from regraft.tasks import task_named

    with step("check_inputs"):
        forget_failure()
        forget_verdict(results)
        options = TrainingOptions.from_parameters(
            preset=preset, image_size=image_size, trainable_blocks=trainable_blocks, augmentation=augmentation
        )
        stripping = CheckpointOptions.from_parameters(
            drop=drop,
            keep=keep,
            ema=ema,
            architecture=architecture,
            input_scaling=input_scaling,
            vocab_file=vocab_file,
            bert_config_file=bert_config_file,
            do_lower_case=do_lower_case,
        )
        reading = SourceOptions.from_parameters(
            base_dir=base_dir,
            image_column=image_column,
            label_column=label_column,
            split_column=split_column,
            group_column=group_column,
            separator=separator,
            encoding=encoding,
            sheet=sheet,
            image_key=image_key,
            label_key=label_key,
            label_names=label_names,
            raw_shape=raw_shape,
            raw_dtype=raw_dtype,
        )
        windowing = WindowOptions.from_parameters(
            max_seq_length=max_seq_length, doc_stride=doc_stride, max_query_length=max_query_length
        )
        checked = inputs.check_inputs(
            task_named(task),
            data,
            model,
            work,
            options,
            Settings.from_parameters(mode=mode).mode,
            validation_data,
            test_data,
            stripping,
            reading,
            windowing,
            registry,
        )
        return dataclasses.astuple(checked)
