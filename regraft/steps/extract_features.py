"""The extract_features step."""

from typing import Any

from regraft import clock
from regraft.records.manifest import Manifest
from regraft.settings import ClassifierOptions
from regraft.steps import _metadata
from regraft.steps._artifacts import Artifact, folder_for_shards, location, work_beside
from regraft.steps._context import read_checked_settings, step
from regraft.steps.check_inputs import current_card
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks import task_named


@step
def run(
    records: Artifact,
    backbone: Artifact,
    features: Artifact,
    splits: str,
    work: str,
    for_fine_tuning: bool,
    registry: str = "",
    **settings: Any,
) -> None:
    from regraft.classification.extraction import Extraction
    from regraft.classification.features import Features
    from regraft.inference.export import measuring

    task = task_named(Manifest.read(location(records)).task)
    options = read_checked_settings(**settings)
    beside = work_beside(records, work)
    with (
        clock.of_step(work, options.seconds, reserved=options.export_seconds) as running,
        folder_for_shards(features, beside, Features.FILE) as out,
    ):
        asked = Extraction(
            location(records),
            location(backbone),
            out,
            splits.replace(",", " ").split(),
            FeatureCache(beside, options.feature_cache_gb),
            for_fine_tuning,
            options.beam,
            join_blocks=options.classifier == "auto",
            search=options.only(ClassifierOptions),
            clock=running,
            last_winner=current_card(registry, task.name),
            measure=measuring.of_network,
        )
        task.features.extract_features(asked, options.only(task.settings))
        written = Features.read(out)
    features.metadata.update(
        _metadata.of_shards("features", written), checkpoint=written.made_from.checkpoint
    )
