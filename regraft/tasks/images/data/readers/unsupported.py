"""Names the kinds of data that Regraft does not read, and says what to do with each."""

import collections
import re
from collections.abc import Sequence

from regraft import storage
from regraft.data.tables.table import key
from regraft.errors import RegraftError
from regraft.spool import Spool
from regraft.tasks.images.data.readers.image_files import IMAGE_NAME, is_side_file

_CONVERT = "Convert them to PNG or JPEG first"
_DICOM = f"DICOM files. {_CONVERT}, with the window that suits the task (pydicom can)"
_WHOLE_IMAGES = "Regraft labels whole images: crop the boxes into class folders, or list each image's labels"
# By the files' own names.
_FILES = {
    r"\.(dcm|dicom|ima)$": _DICOM,
    r"\.(nii(\.gz)?|nrrd|mh[ad])$": f"NIfTI or other volumes. {_CONVERT}, slice by slice",
    r"\.(svs|ndpi|mrxs)$": "whole-slide images. Cut them into tiles first",
    r"\.(npy|npz|mat|h5|hdf5|pkl|pickle|pt)$|idx\d-ubyte|data_batch_\d": f"arrays. {_CONVERT}",
    r"\.(mp4|avi|mov|mkv|webm)$": "videos. Save their frames as images first",
    r"\.(pdf|svg|cr[23]|nef|arw|dng)$": f"documents, drawings or a camera's raw files. {_CONVERT}",
    r"\.arrow$": "Arrow files, as save_to_disk writes them. Write each split with to_parquet",
    r"\.(rar|7z)$": "RAR or 7-Zip archives. Unpack them, and name the folder",
    r"\.(zip|tar|tgz|tar\.\w+)$": "archives. Name one of them, or unpack them and name the folder",
}
# By the side files of a folder that has no classes.
_ANNOTATIONS = {
    r"coco\.json$|(^|/)instances_\w+\.json$": f"COCO JSON. {_WHOLE_IMAGES}",
    r"(^|/)annotations?/.*\.xml$": f"Pascal VOC's XML. {_WHOLE_IMAGES}",
    r"(^|/)labels/.*\.txt$": f"YOLO's text files. {_WHOLE_IMAGES}",
    r"\.cls$": "an unpacked WebDataset. Name its .tar files",
}
_BOX_HEADERS = {"xmin", "bbox", "boundingboxannotationsxmin", "objectsbbox", "objectsbboxes"}


def refuse_files(display_name: str, folder: str, names: Sequence[str]) -> None:
    """Raises if nearly all of the files are of a kind that is not read."""
    names = Spool(name for name in names if not is_side_file(name))
    others = Spool(name for name in names if not IMAGE_NAME.search(name))
    if not others or len(others) < 0.9 * len(names):
        return
    sample = others[:: max(1, len(others) // 200)]
    kinds = collections.defaultdict(list)
    for name in sample:
        kinds[next((kind for form, kind in _FILES.items() if re.search(form, name.lower())), "")].append(name)
    kind = max(kinds, key=lambda kind: len(kinds[kind]))
    example = f"{folder}/{kinds[kind][0]}"
    try:
        start = storage.read_part(example, 0, 1 << 12)
    except OSError:
        return
    kind = _DICOM if start[128:132] == b"DICM" else kind  # often without an extension
    if kind and not start.startswith((b"\xff\xd8\xff", b"\x89PNG")):  # an image is read whatever its name
        what, _, remedy = kind.partition(". ")
        raise RegraftError(
            f"{display_name} holds {what} ({storage.file_name(example)}), which Regraft does not read.\n"
            f"{remedy}."
        )


def refuse_annotations(display_name: str, names: Sequence[str]) -> None:
    """Raises if a folder without classes has its labels in a form that is not read."""
    for form, kind in _ANNOTATIONS.items():
        if example := next((name for name in names if re.search(form, name.lower())), ""):
            what, _, remedy = kind.partition(". ")
            raise RegraftError(f"{display_name} has its labels as {what} ({example}).\n{remedy}.")


def refuse_coco(display_name: str, header: Sequence[str]) -> None:
    """Raises if these are the flattened keys of a COCO file."""
    if "images.file_name" not in header or not any(
        n.startswith(("annotations.", "categories.")) for n in header
    ):
        return
    if {"annotations.bbox", "annotations.segmentation"}.intersection(header):
        raise RegraftError(f"{display_name} is COCO JSON with boxes.\n{_WHOLE_IMAGES}.")
    raise RegraftError(
        f"{display_name} is COCO JSON, which Regraft does not read.\n"
        "Write a CSV with each image's file_name, and its category's name as label."
    )


def refuse_boxes(display_name: str, header: Sequence[str]) -> None:
    if _BOX_HEADERS & set(map(key, header)):
        raise RegraftError(
            f"{display_name} lists boxes, and Regraft labels whole images.\n"
            "If each image has one label all the same, name its column with --label-column."
        )
