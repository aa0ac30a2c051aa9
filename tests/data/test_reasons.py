"""A rejected row's code survives every way in which rows travel."""

import pickle

from regraft.data.listing import ListedFile, Listing, Source
from regraft.data.reasons import Code, Reason, code_of
from regraft.data.rows import Row, load_rows, save_rows
from regraft.data.unlabelled import lacks_label

REWORDED = Reason("wants a class", Code.NO_LABEL)


def test_the_code_decides_and_not_the_words():
    assert lacks_label(REWORDED)
    assert not lacks_label("has no label")


def test_it_passes_between_workers(tmp_path):
    rows = [Row("", "a", "", problem=REWORDED), Row("", "b", "", problem="is damaged")]
    for found in (load_rows(save_rows(str(tmp_path / "rows"), rows)), pickle.loads(pickle.dumps(rows))):
        assert found == rows
        assert [code_of(row.problem) for row in found] == ["no label", ""]


def test_it_is_stored_with_a_listing(tmp_path):
    source = Source(location="d", folder="d", about="")
    files = [ListedFile("a", problem=REWORDED), ListedFile("b", "cat")]
    stored = Listing(task="images", sources=[source], files=files, ignored=0).save(str(tmp_path))
    assert [code_of(file.problem) for file in Listing.read(stored).files] == ["no label", ""]
