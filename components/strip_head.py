from kfp.dsl import Model, Output

from regraft.components._step import step


@step
def strip_head(
    checkpoint: str,
    backbone: Output[Model],
    task: str = "images",
    checkpoint_fingerprint: str = "",
    code: str = "",
    # From the settings, by `make components`:
    architecture: str = "",
    bert_config_file: str = "",
    do_lower_case: str = "",
    drop: str = "",
    ema: bool = True,
    input_scaling: str = "",
    keep: str = "",
    vocab_file: str = "",
) -> None:
    """Writes a checkpoint without its heads and its optimizer's state.

    Args:
        checkpoint: A file, prefix, folder or archive; or a Hugging Face or keras.applications name.
        task: The task's name. A head that already does that task is kept.
        checkpoint_fingerprint: The output of `check_inputs`. The step fails if the checkpoint has changed
            since.
        code: The output of `check_inputs`. It only makes kfp's cache key follow the library's code.
        architecture: For bare Keras weights: a keras.applications name, or to_json()'s text in a file.
        bert_config_file: BERT's bert_config.json, if not beside the checkpoint.
        do_lower_case: BERT's casing. It must suit the vocabulary. Give "True" or "False".
        drop: Also drop the tensors of this scope or glob.
        ema: Use averaged (EMA) weights where there are any.
        input_scaling: What a Keras model expects, where its file does not say. One of: minus-one-to-one,
            zero-to-one, imagenet, caffe, none.
        keep: Keep these, though they look like a head.
        vocab_file: BERT's vocab.txt, if not beside the checkpoint.

    Returns:
        backbone: The stripped checkpoint. Its metadata names the first 100 tensors `dropped`.
    """
    inputs = dict(locals())
    from regraft.steps import strip_head

    strip_head.run(**inputs)
