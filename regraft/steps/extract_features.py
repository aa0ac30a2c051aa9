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

    folders = location(records), location(backbone), location(features)
    names, cache = splits.replace(",", " ").split(), FeatureCache(work, feature_cache_gb)
    extract_features(*folders, image_size, names, cache=cache, for_fine_tuning=for_fine_tuning, flags=beam)
