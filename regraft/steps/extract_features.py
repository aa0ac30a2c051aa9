"""The extract_features step."""

from regraft.records.manifest import Manifest
from regraft.steps._artifacts import Artifact, folder_for_shards, location, work_beside
from regraft.steps._context import step
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks import task_named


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
    from regraft.classification.extraction import Extraction
    from regraft.classification.features import Features

    work, task = work_beside(records, work), task_named(Manifest.read(location(records)).task)
    names, cache = splits.replace(",", " ").split(), FeatureCache(work, feature_cache_gb)
    with folder_for_shards(features, work, Features.FILE) as out:
        folders = location(records), location(backbone), out
        asked = Extraction(*folders, names, cache, for_fine_tuning, beam, join_blocks=classifier == "auto")
        task.extract_features(asked, image_size)
