from kfp.dsl import Model, Output

from regraft.components._step import step


@step
def strip_head(
    checkpoint: str,
    backbone: Output[Model],
    drop: str = "",
    keep: str = "",
    ema: bool = True,
    architecture: str = "",
    input_scaling: str = "",
    vocab_file: str = "",
    bert_config_file: str = "",
    do_lower_case: str = "",
    task: str = "images",
    checkpoint_fingerprint: str = "",
    code: str = "",
) -> None:
    """Writes a checkpoint without its heads and its optimizer's state.

    Args:
        checkpoint: A file, prefix, folder or archive; or a Hugging Face or keras.applications name.
        drop: Also drop the tensors of these scopes or globs, separated by commas.
        keep: Keep these, though they look like a head.
        ema: Use averaged (EMA) weights where there are any.
        architecture: For bare Keras weights: a keras.applications name, or to_json()'s text in a file.
        input_scaling: What a Keras model expects, where its file does not say.
        vocab_file: BERT's vocab.txt, if not beside the checkpoint.
        bert_config_file: BERT's bert_config.json, if not beside the checkpoint.
        do_lower_case: BERT's casing, "True" or "False". It must suit the vocabulary.
        task: The task's name. A head that already does that task is kept.
        checkpoint_fingerprint: The output of `check_inputs`. The step fails if the checkpoint has changed
            since.
        code: The output of `check_inputs`. It only makes kfp's cache key follow the library's code.

    Returns:
        backbone: The stripped checkpoint. Its metadata names the first 100 tensors `dropped`.
    """
    inputs = dict(locals())
    from regraft.steps import strip_head

    strip_head.run(**inputs)
