"""What each step of an image run takes, and what staging copies. docs/performance.md has the rates."""

from regraft.classification import limits
from regraft.data.listing import Listing
from regraft.settings.base import Trait
from regraft.settings.steps import Step
from regraft.tasks.base import DataSize, Need, PortableList
from regraft.tasks.images import recipe
from regraft.tasks.images.data.readers import lists, reader_of
from regraft.tasks.images.data.readers.tfrecords import side_files
from regraft.tasks.images.settings import DEFAULT_MODEL, ImageSettings

__all__ = ["needs", "portable_list", "relative_work", "side_files", "size_of"]

_GB = 1e9
# What an image in a shard or on the web is taken to weigh, until it has been read.
_TYPICAL_IMAGE_BYTES = 100_000
# Images that are this large on average are mostly reduced, and then lie in a pack and in a shard.
_LARGE_PHOTO_BYTES = 2_000_000
_REDUCED_PHOTO_BYTES = 1_000_000
# The files of rows and of miniatures in the scratch folder, and their copies on the launcher.
_DISK_PER_ROW = 4500
# The shards that a step holds while it streams them from a bucket.
_STREAMING_DISK = 0.5 * _GB
_TENSORFLOW_MEMORY = 1.2 * _GB
_SECONDS_PER_ROW = 0.0004
_BYTES_PER_CORE_SECOND = 15e6
# The default backbone at 224 px, on one core; and its trained top blocks, on cached activations.
_DEFAULT_BYTES = 88e6
_CORE_SECONDS_PER_IMAGE = 0.18
_CORE_SECONDS_PER_TRAINED_IMAGE = 0.06
# An assumption, like docs/performance.md's. Training the whole network takes three times as long.
_GPU_SECONDS_PER_IMAGE = 1 / 2000
_VECTOR_BYTES = 4 * 768
_JOINED_BLOCKS = 5
_CORE_SECONDS_PER_FITTED_IMAGE = 0.0015
# Up to this many, a kernel head's equations are small.
_FEW_IMAGES = 2000


def size_of(listing: Listing) -> DataSize:
    size = listing.size(_TYPICAL_IMAGE_BYTES)
    sharded = [reader_of(source).SHARDED for source in listing.sources]
    largest = max((file.size for file in listing.files if sharded[file.source]), default=0)
    rows = max(size // _TYPICAL_IMAGE_BYTES, 1) if any(sharded) else len(listing.files)
    archived = any(source.archive for source in listing.sources)
    return DataSize(rows, size, largest, archived)


def relative_work(folder: str, size: int) -> float:
    return size / _DEFAULT_BYTES


def needs(data: DataSize, settings: ImageSettings, in_bucket: bool) -> dict[Step, Need]:
    """Returns each step's needs, with a network the size of the default. `in_bucket` is about the outputs."""
    shares = [float(part) / 100 for part in settings.percentages.split("/")]
    train = round(data.rows * shares[0])
    test = round(data.rows * shares[2])
    is_fast = settings.preset == "fast"
    is_frozen = settings.mode == "features"
    side = settings.image_size or ((140 if is_frozen else 126) if is_fast else 224)
    cost = (side / 224) ** 2
    # Another backbone may have no blocks to join, and a machine is not refused for what it might not need.
    joins = settings.classifier == "auto" and settings.model == DEFAULT_MODEL
    vector = _VECTOR_BYTES * (_JOINED_BLOCKS if joins and data.rows <= limits.MAX_JOINED_EXAMPLES else 1)
    streaming = min(_STREAMING_DISK, data.bytes) if in_bucket else 0

    def network(memory: float, disk: float, images: float, gpu_passes: float, seconds: float) -> Need:
        on_gpu = images * gpu_passes * cost * _GPU_SECONDS_PER_IMAGE
        return Need(_TENSORFLOW_MEMORY + memory, streaming + disk, 0, images * cost * seconds, on_gpu)

    stored_bytes = (
        data.bytes if data.bytes < data.rows * _LARGE_PHOTO_BYTES else data.rows * _REDUCED_PHOTO_BYTES
    )
    # A shard of the data lies on the disk beside its pack. Here, all the packs lie beside the records.
    copies = (
        2 * data.largest_shard + streaming if in_bucket else stored_bytes * (2 if data.largest_shard else 1)
    )
    steps: dict[Step, Need] = {
        "preprocess": Need(
            0.4 * _GB,
            copies + data.rows * _DISK_PER_ROW + (data.bytes if data.archived else 0),
            data.rows * _SECONDS_PER_ROW,
            data.bytes / _BYTES_PER_CORE_SECOND,
        )
    }
    if settings.mode != "scratch":
        stored = 2 * data.rows * vector + min(data.rows * vector, settings.feature_cache_gb * _GB)
        audited = min(data.rows, limits.MAX_AUDITED_EXAMPLES)
        fitted = min(train, limits.MAX_FITTED_EXAMPLES)
        steps |= {
            "extract_features": network(0, 0 if in_bucket else stored, data.rows, 1, _CORE_SECONDS_PER_IMAGE),
            "audit_data": Need(
                0.4 * _GB + 300 * audited, streaming + audited * _VECTOR_BYTES, audited * _SECONDS_PER_ROW, 0
            ),
            "fit_classifier": Need(
                _TENSORFLOW_MEMORY + (0.5 * _GB if fitted > _FEW_IMAGES else 0),
                streaming + 2 * fitted * vector,
                0,
                fitted * _CORE_SECONDS_PER_FITTED_IMAGE,
            ),
        }
    if not is_frozen:
        from_scratch = settings.mode == "scratch"
        on_cpu, on_gpu = (recipe.epochs_for(settings, train, from_scratch, gpu) for gpu in (False, True))
        seconds = _CORE_SECONDS_PER_IMAGE if from_scratch else _CORE_SECONDS_PER_TRAINED_IMAGE
        steps["fine_tune"] = network(0.4 * _GB, 0, train * on_cpu, 3 * on_gpu / on_cpu, seconds)
    steps["evaluate"] = network(1000 * test, 0, test, 1, 0 if is_frozen else _CORE_SECONDS_PER_IMAGE)
    return steps


def portable_list(listing: Listing, index: int, options: ImageSettings) -> PortableList | None:
    """Rewrites a list of images, with the settings that read the copy as the original was."""
    if not (files := lists.portable_copy(listing, index)):
        return None
    settings: dict[str, object] = dict.fromkeys(options.names_with(Trait.LIST))
    image_column, label_column = listing.sources[0].reading.names_in_copy()
    if options.image_column:
        settings["image_column"] = image_column
    if options.label_column:
        settings["label_column"] = label_column
    # The copy has these columns, but its paths would otherwise stand in for empty ones.
    settings |= {
        f"{role}_column": "none"
        for role in ("split", "group")
        if getattr(options, f"{role}_column") == "none"
    }
    if listing.multi_label:  # its labels are now JSON lists
        settings |= {"multi_label": True, "label_separator": "none"}
    return PortableList(files, settings)
