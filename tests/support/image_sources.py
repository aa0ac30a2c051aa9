"""The same few images, in the form of each reader."""

from support.pictures import speckled, write_files
from support.shards import write_parquet, write_tar

from regraft.records import tf_example
from regraft.records.tfrecord import write_records

EXAMPLES = [
    ("cat/0.png", "cat", speckled(0)),
    ("cat/1.png", "cat", speckled(1)),
    ("dog/2.png", "dog", speckled(2)),
]


def write_folder(folder, examples):
    return write_files(folder, {name: image for name, _, image in examples})


def write_list(folder, examples):
    rows = "".join(f"{name},{label}\n" for name, label, _ in examples)
    return write_files(write_folder(folder, examples), {"labels.csv": rows.encode()}) / "labels.csv"


def write_tfrecords(folder, examples):
    folder.mkdir()
    records = ({"filename": name, "label": label, "image": image} for name, label, image in examples)
    write_records(str(folder / "data.tfrecord"), map(tf_example.encode, records))
    return folder / "data.tfrecord"


def write_split_lists(folder, examples):
    return write_parquet(
        write_folder(folder, examples) / "l.parquet", [{"image": r[0], "label": r[1]} for r in examples]
    )


def write_embedded(folder, examples):
    rows = [{"image": {"bytes": image, "path": name}, "label": label} for name, label, image in examples]
    return write_parquet(folder / "data.parquet", rows)


def write_webdataset(folder, examples):
    pairs = (
        ((name, image), (name.replace(".png", ".cls"), label.encode())) for name, label, image in examples
    )
    return write_tar(folder / "data.tar", [member for pair in pairs for member in pair])


# For each reader, a function that writes examples into a new folder and returns the path to give as data.
SAMPLES = {
    "folder": write_folder,
    "list": write_list,
    "tfrecords": write_tfrecords,
    "parquet": write_embedded,
    "split-lists": write_split_lists,
    "webdataset": write_webdataset,
}
