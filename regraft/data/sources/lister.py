"""Lists a data set with a task's reader: the training data, any held-out data, or inputs to predict."""

import difflib
from collections.abc import Callable, Sequence
from dataclasses import replace

from regraft import storage
from regraft.data import class_list, corrections, kept_columns, label_map, label_names, unlabelled
from regraft.data.listing import Correction, ListedFile, Listing, Source
from regraft.data.sources import paths_as_columns
from regraft.data.sources.paths import DataPath, SourceListing
from regraft.data.splits import TEST, VALIDATION, held_out_only
from regraft.data.tables import labels
from regraft.errors import Problems, RegraftError
from regraft.settings import ClassifierOptions, CommonSettings, ListOptions
from regraft.settings.data import STANDING_SETTINGS, DoubtKind
from regraft.settings.reading import Reading
from regraft.spool import Spool

PathLister = Callable[[DataPath], SourceListing]


def list_data(
    task: str,
    list_path: PathLister,
    data: str,
    validation_data: str,
    test_data: str,
    options: CommonSettings,
    accept_unlabelled: bool = False,
) -> Listing:
    """Returns a listing with a source for each path. It reports the problems of all of them at once.

    Args:
        task: The task's name.
        list_path: The task's, for one path.
        data: The training data, which decides how labels are read in the rest.
        validation_data: May be empty.
        test_data: May be empty.
        options: The task's settings.
        accept_unlabelled: Whether examples without any labels are accepted, as one class.
    """
    names = {"": data} | {
        split: name for split, name in ((VALIDATION, validation_data), (TEST, test_data)) if name
    }
    given = {split: storage.resolve(name) for split, name in names.items()}
    listings: list[SourceListing] = []
    training = None
    problems = Problems()
    classes_file = options.only(ClassifierOptions).classes
    classes = class_list.read(classes_file) if classes_file else {}
    if classes and isinstance(options, ListOptions):
        options = options.model_copy(update={"multi_label": False})
    for split, name in names.items():
        with problems.collect():
            is_optional = accept_unlabelled or (bool(classes) and not split)
            path = DataPath(given[split], name, options, is_optional, split, False, given, training, classes)
            listed = paths_as_columns.with_splits(_without_unlabelled(list_path, path), path)
            listed = _with_final_splits(paths_as_columns.with_groups(listed, path), split)
            listed = _accepting_unlabelled(listed, path) if path.has_class_list else listed
            if isinstance(options, ListOptions):
                listed = listed._replace(source=_with_label_names(listed.source, options, training))
                options = options if split else labels.following(options, listed.source)
            training = training if split else listed
            listings.append(listed)
    corrected: list[Correction] = []
    if isinstance(options, ListOptions) and options.corrections:
        with problems.collect():
            corrected = corrections.read(options.corrections)
    problems.raise_any()
    listing = joined(task, listings).model_copy(update={"corrections": corrected})
    kept_columns.refuse_missing(listing, options)
    return _with_standing_choices(listing.with_reading(classes=classes), options.only(ListOptions))


def _with_standing_choices(listing: Listing, options: ListOptions) -> Listing:
    """Adds the label map and the standing settings: those of the model, with what the user changes."""
    trained = options.trained or Reading()
    given = label_map.read(options.label_map) if options.label_map else {}
    known = {*trained.labels, *trained.label_map}
    named = {name: "--label-map" for name in given if name not in known}
    if options.none_label not in (None, trained.settings.get("none_label")):
        named[labels.normalised(options.none_label)] = "--none-label"
    standing = options.as_trained(STANDING_SETTINGS).model_dump(
        include={*STANDING_SETTINGS}, exclude_none=True
    )
    return listing.model_copy(update={"named_labels": named}).with_reading(
        settings=listing.reading.settings | standing, label_map=label_map.combined(trained.label_map, given)
    )


def list_inputs(task: str, list_path: PathLister, names: Sequence[str], options: CommonSettings) -> Listing:
    """Lists inputs to predict, whatever their labels and splits."""
    listings = []
    problems = Problems()
    for name in names:
        with problems.collect():
            listings.append(
                list_path(DataPath(storage.resolve(name), name, options, True, ignores_labels=True))
            )
    problems.raise_any()
    kept_columns.refuse_missing(listing := joined(task, listings), options)
    return listing


def joined(task: str, listings: Sequence[SourceListing]) -> Listing:
    """Returns one listing of several sources."""
    files = Spool[ListedFile]()
    for number, listed in enumerate(listings):
        for file in listed.files:
            files.append(replace(file, source=number) if number else file)
    ignored = sum(listed.ignored for listed in listings)
    return Listing(task=task, sources=[listed.source for listed in listings], files=files, ignored=ignored)


def _without_unlabelled(list_path: PathLister, data: DataPath) -> SourceListing:
    """Lists a path, without its held-out splits that have no labels. They count as ignored."""
    if not storage.is_remote(data.path) and (entry := storage.stat(data.path)) and not entry.size:
        raise RegraftError(f"{data.display_name} is empty. Check the path, or export the data again.")
    try:
        listed = list_path(data)
    except unlabelled.NoLabelsError as error:
        if not data.split:
            raise
        raise unlabelled.named_error(data.display_name, data.split, error) from None
    counts = unlabelled.splits_without_labels((file.split, file.problem) for file in listed.files)
    if not counts:
        return listed
    dropped = sum(counts.values())
    warnings = [*listed.source.warnings, *(unlabelled.warning(*pair) for pair in counts.items())]
    source = listed.source.model_copy(
        update={"warnings": warnings, "rows": (listed.source.rows or 0) - dropped}
    )
    files = Spool(file for file in listed.files if file.split not in counts)
    return listed._replace(source=source, files=files, ignored=listed.ignored + dropped)


def _accepting_unlabelled(listed: SourceListing, data: DataPath) -> SourceListing:
    """Makes the files usable that lack a label, or that lie in folders of which none is like a class."""
    options = data.options.only(ListOptions)
    named = {file.label for file in listed.files if not file.split} - {""}
    classes = [name.casefold() for name in data.classes]
    is_told = options.label_column or options.label_names or options.label_map or listed.source.names
    is_told = is_told or "label_column" in listed.source.reading.settings
    are_labels = is_told or any(difflib.get_close_matches(name.casefold(), classes, 1, 0.8) for name in named)

    def accepted(file: ListedFile) -> ListedFile:
        if file.split:
            return file
        if unlabelled.lacks_label(file.problem):
            return replace(file, label=unlabelled.UNLABELLED, problem="", code="")
        return replace(file, label=unlabelled.UNLABELLED) if file.label and not are_labels else file

    doubts = [doubt for doubt in listed.source.doubts if doubt.kind != DoubtKind.ODD_CLASSES]
    source = listed.source.model_copy(update={"doubts": doubts})
    return listed._replace(source=source, files=Spool(map(accepted, listed.files)))


def _with_final_splits(listed: SourceListing, split: str) -> SourceListing:
    """Puts all of held-out data into its split, and leaves training data only its held-out ones."""
    named = list({file.split for file in listed.files})
    final = {name: split or kept for name, kept in zip(named, held_out_only(named), strict=True)}
    if all(name == kept for name, kept in final.items()):
        return listed
    return listed._replace(files=Spool(replace(file, split=final[file.split]) for file in listed.files))


def _with_label_names(source: Source, options: ListOptions, training: SourceListing | None) -> Source:
    if options.label_names:
        return label_names.with_names(source, options.label_names, options.encoding)
    if training and not source.names:  # a labels file beside the training data serves all
        return source.model_copy(update=training.source.model_dump(include={"names", "names_are_lines"}))
    return source
