"""A model reads other data as it read its training data, and no cell decides what is fetched."""

import csv
import json

import openpyxl
import pytest
from support.pictures import COLOURS, speckled, write_files
from support.release_files import command, read_json
from support.servers import Site
from support.spec_runner import compiled, execute
from support.tiny_texts import LABELS, labelled, write_csv, write_encoder

import regraft
from regraft import RegraftError, storage
from regraft.model_card import ModelCard
from regraft.tasks import list_data, task_named
from regraft.tasks.settings import TaskSettings
from regraft.tasks.text.data import rows as text_rows

HEADER = ("message", "complaint", "label", "queue")


def tickets(path, count, seed, header=HEADER):
    """`complaint` tells `queue`. The columns with the usual names say nothing of it."""
    own, others = labelled(count, seed=seed), labelled(count + 1, seed=seed + 100)[1:]
    cells = (
        (other, text, wrong, right) for (text, (right,)), (other, (wrong,)) in zip(own, others, strict=True)
    )
    return write_csv(path, [[row[HEADER.index(name)] for name in header] for row in cells], header)


def train(root, data, **settings):
    paths = {
        "data": data,
        "model": write_encoder(root / "bert"),
        "work": root / "work",
        "results": root / "out",
    }
    parameters = {name: str(path) for name, path in paths.items()} | {"split": "50/25/25"} | settings
    execute(compiled(regraft.pipelines.text_classification("features")), root / "steps", parameters)
    return root / "out"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    root = tmp_path_factory.mktemp("tickets")
    return train(root, tickets(root / "a.csv", 150, 0), text_column="complaint", label_column="queue")


def test_evaluate_and_predict_read_the_columns_that_the_model_was_trained_on(model, tmp_path):
    data, truth = tickets(tmp_path / "new.csv", 30, 1), [labels[0] for _, labels in labelled(30, seed=1)]
    assert (
        json.loads(command("evaluate", model, data, "--out", tmp_path / "scores", "--json"))["accuracy"] > 0.9
    )
    printed = [json.loads(line)["label"] for line in command("predict", model, data, "--json").splitlines()]
    command("predict", model, data, "--out", tmp_path / "batch")
    with open(tmp_path / "batch/predictions.csv") as file:
        assert [row["label"] for row in csv.DictReader(file)] == printed
    assert sum(map(str.__eq__, printed, truth)) > 27


def test_a_flag_overrules_the_model(model, tmp_path):
    data = tickets(tmp_path / "new.csv", 30, 1)
    scored = command("evaluate", model, data, "--text-column", "message", "--out", tmp_path / "scores")
    assert read_json(tmp_path / "scores/metrics.json")["accuracy"] < 0.1
    assert scored.startswith('This model is not shown to be better than always answering "')
    page = (tmp_path / "scores/report.html").read_text()
    assert page.index("not shown to be better") < page.index("<h2>")


@pytest.mark.parametrize("header", [("message", "queue"), ("complaint", "label")])
def test_another_column_of_the_training_table_never_stands_in(model, tmp_path, header):
    with pytest.raises(
        RegraftError, match=r'has no column "(complaint|queue)", from which the model was trained'
    ):
        command("evaluate", model, tickets(tmp_path / "new.csv", 30, 1, header), "--out", tmp_path / "scores")


def test_a_table_of_another_shape_is_read_by_itself(model, tmp_path):
    data = write_csv(
        tmp_path / "new.csv", [(text, own[0]) for text, own in labelled(30, seed=1)], ("text", "y")
    )
    assert (
        json.loads(command("evaluate", model, data, "--out", tmp_path / "scores", "--json"))["accuracy"] > 0.9
    )


@pytest.mark.slow
def test_a_guessed_label_column_that_teaches_nothing_is_asked_for(tmp_path):
    rows = [(text, ("web", "phone")[n // 3 % 2]) for n, (text, _) in enumerate(labelled(150))]
    data = write_csv(tmp_path / "a.csv", rows, ("message", "channel"))
    with pytest.raises(
        RegraftError, match=r'not shown to be better.*\nThe column "channel" was only a guess'
    ):
        train(tmp_path, data)
    assert not (tmp_path / "out/model").exists()
    (again := tmp_path / "again").mkdir()
    assert "no_better_than_baseline" in read_json(train(again, data, label_column="channel") / "metrics.json")


def read_again(colour_model, training, other, **given):
    """Lists `other` for a model whose training data was listed with some flags."""
    card = ModelCard.read(colour_model)
    reading = list_data("images", str(training), TaskSettings(**given)).sources[0].reading
    card = card.model_copy(update={"made_from": card.made_from.model_copy(update={"reading": reading})})
    listing = task_named("images").list_data(str(other), "", "", card.reading_with(TaskSettings()))
    return [(file.name, file.label) for file in listing.files]


@pytest.fixture
def pairs(tmp_path):
    write_files(tmp_path, {f"{side}/{name}_1.png": speckled(0) for name in COLOURS for side in "ab"})
    return [(f"a/{name}_1.png", f"b/{name}_1.png", "x", name) for name in COLOURS]


def test_a_list_of_images_is_read_by_the_same_columns_on_the_same_sheet(colour_model, pairs, tmp_path):
    book = openpyxl.Workbook()
    for sheet, rows in ((book.active, pairs[:1]), (book.create_sheet("all"), pairs)):
        for row in [("image", "back", "label", "tint"), *rows]:
            sheet.append(row)
    book.save(path := tmp_path / "a.xlsx")
    found = read_again(colour_model, path, path, sheet="all", image_column="back", label_column="tint")
    assert found == [(back, tint) for _, back, _, tint in pairs]


def test_a_columns_number_holds_only_for_a_list_of_the_same_shape(colour_model, pairs, tmp_path):
    wide = write_csv(tmp_path / "wide.csv", pairs, None)
    narrow = write_csv(tmp_path / "narrow.csv", [(front, tint) for front, _, _, tint in pairs], None)
    numbers = {"image_column": "2", "label_column": "4"}
    assert read_again(colour_model, wide, wide, **numbers) == [(back, tint) for _, back, _, tint in pairs]
    assert read_again(colour_model, wide, narrow, **numbers) == [(front, tint) for front, _, _, tint in pairs]


def test_a_pattern_holds_only_where_it_finds_the_models_labels(colour_model, pairs, tmp_path):
    write_files(tmp_path / "sorted", {f"{name}/IMG_1.png": speckled(0) for name in COLOURS})
    for other in ("b", "sorted"):
        found = read_again(colour_model, tmp_path / "a", tmp_path / other, label_pattern=r"^(.+)_\d")
        assert [label for _, label in found] == list(COLOURS)


def texts_of(path, **options):
    listing = list_data("text", str(path), TaskSettings(**options)).with_versions()
    return [row.problem or text for row, text in text_rows.read(listing, 0)]


def test_a_message_that_is_an_address_stays_a_message(bucket, tmp_path):
    storage.write_bytes(f"{bucket}/notes.txt", b"not for the outputs")
    messages = [f"{bucket}/notes.txt", *(text for text, _ in labelled(8))]
    data = write_csv(tmp_path / "a.csv", zip(messages, LABELS * 3, strict=True), ("message", "label"))
    assert texts_of(data) == messages


def test_a_column_holds_addresses_by_a_flag_or_by_vertex_ais_key_and_is_otherwise_asked_about(
    bucket, tmp_path
):
    storage.write_bytes(address := f"{bucket}/1.txt", b"in the bucket")
    data = write_csv(tmp_path / "a.csv", [(address, "a"), (address, "b")])
    with pytest.raises(RegraftError, match="Give --text-addresses"):
        texts_of(data)
    assert texts_of(data, text_addresses=False) == [address] * 2
    with Site() as site:
        site.files["2.txt"] = b"on the web"
        cells = [address, f"{site.url}/2.txt", str(data)]
        write_csv(data, zip(cells, "aba", strict=True))
        rejected = "has no address like gs://my-bucket/1.txt"
        assert texts_of(data, text_addresses=True) == ["in the bucket", "on the web", rejected]
        lines = ({"textGcsUri": text, "classificationAnnotation": {"displayName": "a"}} for text in cells)
        (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, lines)))
        assert texts_of(tmp_path / "a.jsonl") == ["in the bucket", rejected, rejected]
