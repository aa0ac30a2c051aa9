from kfp.dsl import Dataset, Input, Model, Output

from regraft.components._step import step


@step
def extract_features(
    records: Input[Dataset],
    backbone: Input[Model],
    features: Output[Dataset],
    image_size: int = 0,
    splits: str = "",
    work: str = "",
    feature_cache_gb: float = 5.0,
    for_fine_tuning: bool = False,
    beam: str = "",
    code: str = "",
    classifier: str = "",
) -> None:
    """Passes records of images or texts through the frozen backbone.

    Args:
        records: The output of `preprocess`.
        backbone: The output of `strip_head`.
        image_size: Side of the network's input. Default: the weights' own.
        splits: Like "train,test". Default: all.
        work: The pipeline's work folder, which holds the feature cache.
        feature_cache_gb: Size of the cache of frozen features; 0 turns it off.
        for_fine_tuning: Also cache the activations that `fine_tune` can reuse.
        beam: Beam's pipeline options, or "dask ADDRESS". By default, it runs in the step's own process.
        code: The output of `check_inputs`. It only makes kfp's cache key follow the library's code.
        classifier: That of `fit_classifier`. For "auto", a transformer's lower blocks give features too.

    Returns:
        features: TFRecords of `id`, `label` and `vector`, listed in features.json.
    """
    inputs = dict(locals())
    from regraft.steps import extract_features

    extract_features.run(**inputs)
