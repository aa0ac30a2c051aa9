"""The extract_features step."""

from regraft.steps._context import Artifact, location, step
from regraft.storage.feature_cache import FeatureCache


@step
def run(
    records: Artifact,
    backbone: Artifact,
    features: Artifact,
    image_size: int,
    splits: str,
    work: str,
    feature_cache_gb: float,
    for_fine_tuning: bool,
    beam: str,
) -> None:
    from regraft.tasks.images.features.extract import extract_features
    from regraft.training.devices import refuse_missing_gpus

    refuse_missing_gpus()
    extract_features(
        location(records),
        location(backbone),
        location(features),
        image_size,
        splits.replace(",", " ").split(),
        cache=FeatureCache(work, feature_cache_gb),
        for_fine_tuning=for_fine_tuning,
        flags=beam,
    )
