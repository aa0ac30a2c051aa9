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
) -> None:
    """Passes records through the frozen backbone. `splits` is like "train,test"; by default, all."""
    from regraft.steps._context import place, step
    from regraft.storage.feature_cache import FeatureCache

    with step("extract_features"):
        from regraft.tasks.images.features import extract
        from regraft.training.devices import refuse_missing_gpus

        refuse_missing_gpus()
        names = splits.replace(",", " ").split()
        extract.extract_features(
            place(records),
            place(backbone),
            place(features),
            image_size,
            names,
            cache=FeatureCache(work, feature_cache_gb),
            for_fine_tuning=for_fine_tuning,
            flags=beam,
        )
