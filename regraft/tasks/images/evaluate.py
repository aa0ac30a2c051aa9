"""Scores an image model on a split of records."""

from regraft import progress
from regraft.data import label_sets
from regraft.evaluation.gallery import Gallery, GalleryItem
from regraft.evaluation.metrics import Scorer
from regraft.records.manifest import Manifest
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.images.data.records import FORMAT
from regraft.tasks.images.model import ImageModel
from regraft.tasks.images.network.augmentation import center_crop
from regraft.tasks.images.network.heat_maps import HeatMaps


def evaluate(model_folder: str, records: str, split: str, out: str, cache: FeatureCache) -> Scorer:
    manifest, model = Manifest.read(records), ImageModel(model_folder)
    results = model.evaluate(FORMAT, records, split, out, cache)

    def write_gallery(shown: list[tuple[int, GalleryItem]], folder: str) -> None:
        spec = model.network.architecture.preprocessing
        heat_maps = HeatMaps(model.network, model.objective)
        examples, wrong = [example for _, example in shown], dict[int, list[int]]()
        for index, (position, example) in enumerate(shown):
            if example.predicted not in label_sets.members(example.label):
                wrong.setdefault(position, []).append(index)
        with progress.meter("Drawing heat maps", len(wrong)):
            for position, record in FORMAT.read_at(records, manifest, split, wrong):
                for index in wrong[position]:
                    label = model.labels.index(examples[index].predicted)
                    heat = (100 * heat_maps(center_crop(record.data, spec), label)).round().astype(int)
                    examples[index] = examples[index].model_copy(update={"heat": heat.tolist()})
                progress.advance()
        Gallery(examples=examples, crop=spec.crop, squeezed=spec.squeezed).write(folder)

    return results.scorer(write_gallery)
