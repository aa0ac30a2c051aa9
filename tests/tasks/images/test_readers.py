"""The contract that every entry of `readers.READERS` meets."""

import json
import shutil

import pytest
from support.image_sources import EXAMPLES, SAMPLES
from support.pictures import speckled, write_files

from regraft import RegraftError
from regraft.data.listing import Listing
from regraft.tasks.images.data import readers, sources
from regraft.tasks.images.data.readers.base import ImagePath
from regraft.tasks.images.settings import ImageSettings
from regraft.tasks.settings import TaskSettings


@pytest.fixture(params=readers.READERS)
def name(request):
    assert request.param in SAMPLES, "Add a sample of the new reader's format to SAMPLES."
    return request.param


def read(listing, positions=None):
    (source,) = listing.sources
    return list(readers.reader_of(source).read(list(readers.file_rows(listing, 0)), source.layout, positions))


def contents(listing):
    return [(row.name, row.label, image) for row, image in read(listing)]


def test_only_the_right_reader_matches_a_sample(name, tmp_path):
    path = str(SAMPLES[name](tmp_path / "in", EXAMPLES))
    data = ImagePath(path, path, TaskSettings())
    matching = [other for other, reader in readers.READERS.items() if reader.matches(data)]
    assert matching[0] == name
    assert set(matching[1:]) <= {"split-lists", "list", "folder"}  # for any Parquet, file and folder
    assert sources.list_images(path).sources[0].reader == name


def test_a_stored_listing_reads_to_the_same_names_labels_and_bytes(name, tmp_path):
    listing = sources.list_images(str(SAMPLES[name](tmp_path / "in", EXAMPLES)))
    assert contents(Listing.read(listing.save(str(tmp_path / "work")))) == EXAMPLES


def test_only_the_images_at_the_given_positions_are_read(name, tmp_path):
    listing = sources.list_images(str(SAMPLES[name](tmp_path / "in", EXAMPLES)))
    assert [(row.label, image) for row, image in read(listing, ())] == [(e[1], b"") for e in EXAMPLES]
    assert read(listing, {0})[0][1] == EXAMPLES[0][2]


def test_a_reader_is_sharded_exactly_if_its_listing_lacks_the_labels(name, tmp_path):
    listing = sources.list_images(str(SAMPLES[name](tmp_path / "in", EXAMPLES)))
    expected = {""} if readers.READERS[name].SHARDED else {"cat", "dog"}
    assert {file.label for file in listing.files} == expected
    sources.refuse_unfit(listing, ImageSettings())


def test_preprocess_counts_an_unreadable_image_as_rejected(name, ingest, tmp_path):
    data = SAMPLES[name](tmp_path / "in", [*EXAMPLES, ("dog/3.png", "dog", b"junk")])
    manifest = ingest(data, tmp_path / "out", split="none")
    assert manifest.splits["all"].per_label == {"cat": 2, "dog": 1}
    assert [rejection.file for rejection in manifest.first_rejections] == ["dog/3.png"]


def test_a_sample_in_an_archive_reads_the_same(name, tmp_path):
    SAMPLES[name](tmp_path / "in", EXAMPLES)
    archive = shutil.make_archive(tmp_path / "part-01-of-01", "zip", tmp_path / "in")  # named like a shard
    assert contents(sources.list_images(archive)) == EXAMPLES


@pytest.mark.parametrize("kind", ["folder", "list", "tfrecords"])
def test_a_listing_that_names_no_reader_is_still_read(kind, tmp_path):
    stored = json.loads(sources.list_images(str(SAMPLES[kind](tmp_path / "in", EXAMPLES))).to_bytes())
    del stored["sources"][0]["reader"]
    (tmp_path / "listing.json").write_text(json.dumps(stored))
    assert contents(Listing.read(str(tmp_path))) == EXAMPLES


@pytest.mark.parametrize(
    ("path", "message"),
    [("cat/0.png", "is one image"), ("*/*.bin", "matches no TFRecords"), ("missing", "was not found")],
)
def test_a_path_that_no_reader_matches_is_explained(tmp_path, path, message):
    write_files(tmp_path, {"cat/0.png": speckled(0), "cat/0.bin": b"junk"})
    with pytest.raises(RegraftError, match=message):
        sources.list_images(str(tmp_path / path))
