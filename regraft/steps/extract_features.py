"""The extract_features step."""

from regraft.steps._artifacts import Artifact, folder_for_shards, location, work_beside
from regraft.steps._context import step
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
    classifier: str = "",
) -> None:
    from regraft.tasks.images.features.dataset import Features
    from regraft.tasks.images.features.extract import extract_features

    work = work_beside(records, work)
    names, cache = splits.replace(",", " ").split(), FeatureCache(work, feature_cache_gb)
    with folder_for_shards(features, work, Features.FILE) as out:
        folders = location(records), location(backbone), out
        extract_features(
            *folders,
            image_size,
            names,
            cache=cache,
            for_fine_tuning=for_fine_tuning,
            flags=beam,
            join_blocks=classifier == "auto",
        )
