"""Awkward inputs through every door of a model: each gives the answer that was scored, or refuses the input.

A door takes a model and a list of inputs. It returns an `Answer` for each, or None for one that it refuses.
To add one, write that function, and enter it in `DOORS`.
"""

import base64
import contextlib
import functools
import io
import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import keras
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from PIL import Image
from starlette.testclient import TestClient
from support.csv_files import read_rows
from support.paths import DOCS
from support.pictures import encoded, write_files
from support.pytorch import in_pytorch
from support.release_files import command, read_json
from support.tiny_bert import TOKENS, write_one_block, write_rows, write_transformers
from support.tiny_texts import LABELS, labelled, write_csv, write_encoder

import regraft
from regraft.checkpoints.strip import strip_head
from regraft.classification.extraction import Extraction
from regraft.escaping import unescape_cell
from regraft.inference.load import model_folder
from regraft.inference.server import application
from regraft.settings import ClassifierOptions
from regraft.tasks import task_named
from regraft.tasks.answers import formatter_for
from regraft.tasks.images.network.files import write_network
from regraft.tasks.qa.network import write_saved_model
from regraft.tasks.settings import TaskSettings

pytestmark = pytest.mark.slow
EXAMPLES = re.findall(r"(?s)```python\n(.*?)```", (DOCS / "export.md").read_text())
# By how much probabilities may differ, unless a door says otherwise.
TOLERANCE = 0.005


class Answer(NamedTuple):
    text: str  # the label, or the answer to a question
    confidence: float | None = None

    def agrees_with(self, other, tolerance):
        return (
            self.text == other.text
            and abs((self.confidence or other.confidence) - other.confidence) < tolerance
        )


class Case(NamedTuple):
    given: Any
    misread: Any  # what a careless door would make of it, for which the model must answer otherwise


def ramp(degrees, size=(48, 36), level=128):
    """Returns a picture that grows lighter in one direction."""
    x, y = np.meshgrid(np.linspace(-1, 1, size[0]), np.linspace(-1, 1, size[1]))
    slope = x * np.cos(np.radians(degrees)) + y * np.sin(np.radians(degrees))
    return Image.fromarray((level + 70 * slope).clip(0, 255).astype(np.uint8)).convert("RGB")


def image_cases():
    (turned := Image.Exif())[0x0112] = 6
    photo = ramp(20)
    clear = Image.merge(
        "RGBA", [*photo.split(), ramp(200).convert("L").point(lambda level: 255 * (level < 128))]
    )
    clear.paste((0, 0, 0, 0), (0, 0, 20, 36))
    strip = ramp(200, (30_000, 36))
    strip.paste(photo, (15_000 - 24, 0))
    deep = Image.fromarray(np.asarray(photo.convert("L")).astype(np.uint16) * 257)
    return {
        "plain": Case(encoded(photo, "JPEG"), encoded(ramp(200), "JPEG")),
        **{
            f"rotated {kind}": Case(encoded(photo, kind, exif=turned), encoded(photo, kind))
            for kind in ("JPEG", "PNG", "WEBP")
        },
        "transparent": Case(encoded(clear), encoded(clear.convert("RGB"))),
        "transparent palette": Case(encoded(clear.quantize()), encoded(clear.convert("RGB"))),
        "very long": Case(encoded(strip), encoded(strip.resize((36, 36)))),
        "16 bits": Case(encoded(deep), encoded(deep.convert("RGB"))),
    }


def question(passage):
    return {"question": "What colour is the cat?", "context": passage}


FILLER = " ".join(np.random.default_rng(0).choice(TOKENS[5:20], 4000))
CASES = {
    "images": image_cases(),
    "text": {
        "plain": Case("the red cat", "the blue cat"),
        "very long": Case("blue hat " * 40 + "red cat " * 5000, "blue hat " * 40),
        "words after a long gap": Case("red" + " " * 12_000 + "green green hat", "red"),
        "begins with @": Case("@cat red blue", "'@cat red blue"),
        "begins with [": Case("[URGENT] red blue", "red blue"),
        "line breaks": Case("red cat\r\n\r\nblue hat\nblue", "red cat"),
    },
    "qa": {
        "plain": Case(question("The old cat is red."), question("Paris cafe")),
        "very long": Case(question(FILLER), question(FILLER[:150])),
        "line breaks": Case(question("@ hat\nThe old cat\n\nis red."), question("@ hat")),
    },
}


def write_image_model(root):
    """It tells which way a picture grows lighter. Its classes overlap, so that it is never quite sure."""
    rng = np.random.default_rng(0)
    files = {
        f"{name}/{n}.png": encoded(ramp(degrees + rng.normal(0, 45), level=rng.uniform(90, 170)))
        for name, degrees in {"right": 0, "down": 90, "left": 180, "up": 270}.items()
        for n in range(30)
    }
    keras.utils.set_random_seed(0)
    layers = [
        keras.layers.Rescaling(1 / 255),
        keras.layers.Flatten(),
        keras.layers.Dense(8),
        keras.layers.Dense(5),
    ]
    keras.Sequential([keras.Input((16, 16, 3)), *layers]).save(root / "m.keras")
    strip_head(str(root / "m.keras"), backbone := str(root / "backbone"))
    folder = fitted("images", write_files(root / "data", files), backbone, root)
    # It is given a crop like that of the Hub's networks, which are far slower to export.
    card = read_json(folder / "model.json")
    card["network"]["preprocessing"] |= {"crop": 0.84, "margin": "round", "interpolation": "bicubic"}
    (folder / "model.json").write_text(json.dumps(card))
    write_network(regraft.load(folder).network, card["labels"], str(folder))
    return folder


def write_text_model(root):
    """It tells which colour a text names. Some of its labels are wrong, so that it is never quite sure."""
    rng = np.random.default_rng(0)
    rows = [(text, label if rng.random() < 0.6 else rng.choice(LABELS)) for text, (label,) in labelled(600)]
    strip_head(str(write_encoder(root / "bert")), backbone := str(root / "backbone"))
    return fitted("text", write_csv(root / "data.csv", rows), backbone, root)


def fitted(name, data, backbone, root):
    records, features, model = (str(root / part) for part in ("records", "features", "model"))
    command("preprocess", data, "--out", records, *(["--model", root / "bert"] if name == "text" else []))
    task = task_named(name)
    task.features.extract_features(Extraction(records, backbone, features), task.settings())
    task.features.fit_classifier(features, backbone, model, ClassifierOptions(), saved_model=name == "text")
    return Path(model)


def write_question_model(root):
    checkpoint = write_one_block(root / "bert", write_transformers, "bert_tiny_after_squad", 0.3)
    model = shutil.copytree(model_folder(checkpoint, TaskSettings()), root / "model")
    write_saved_model(regraft.load(model).network, str(model))
    return model


@pytest.fixture(scope="module")
def model_for(tmp_path_factory):
    """Returns a task's model, with what it answers for each case in Python."""
    writers = {"images": write_image_model, "text": write_text_model, "qa": write_question_model}

    @functools.cache
    def build(task):
        folder = writers[task](root := tmp_path_factory.mktemp(task))
        model = SimpleNamespace(task=task, folder=folder, root=root, loaded=regraft.load(folder))
        model.expected = in_python(model, [case.given for case in CASES[task].values()])
        return model

    return build


def in_python(model, inputs):
    if model.task == "qa":
        return [Answer(one.answer, one.score) for one in model.loaded.predict(inputs)]
    return [Answer(one.label, one.probability) for one in model.loaded.predict(inputs)]


def answer_in(row):
    """Reads a row that was printed, written or served."""
    text, confidence = ("answer", "score") if "answer" in row else ("label", "probability")
    return Answer(unescape_cell(row[text]), float(row[confidence]))


def as_data(model, inputs):
    """Writes the inputs in order, as the commands take them. Images and texts get the model's first label."""
    if model.task == "qa":
        return write_rows(model.root / "in.jsonl", inputs)
    label = model.loaded.labels[0]
    if model.task == "text":
        return write_csv(model.root / "in.csv", [(text, label) for text in inputs])
    names = [
        f"{number:02}.{Image.open(io.BytesIO(data)).format.lower()}" for number, data in enumerate(inputs)
    ]
    write_files(model.root / "in" / label, dict(zip(names, inputs, strict=True)))
    return model.root / "in"


def by_evaluate(model, inputs):
    command("evaluate", model.folder, as_data(model, inputs), "--out", out := model.root / "scores")
    rows = sorted(read_rows(out / "predictions.csv"), key=lambda row: row["file"])
    return [Answer(row["predicted"], float(row["probability"])) for row in rows]


def by_predict(model, inputs):
    arguments = inputs if model.task == "text" else [as_data(model, inputs)]
    lines = command("predict", model.folder, *arguments, "--json").splitlines()
    return [answer_in(json.loads(line)) for line in lines]


def in_a_batch(model, inputs):
    command("predict", model.folder, as_data(model, inputs), "--out", out := model.root / "batch")
    return list(map(answer_in, read_rows(out / "predictions.csv")))


@functools.cache
def server_of(folder):
    return TestClient(application(str(folder), TaskSettings(), 16 << 20))


def served_as_json(model, inputs):
    instances = [{"b64": base64.b64encode(x).decode()} if model.task == "images" else x for x in inputs]
    answer = server_of(model.folder).post("/predict", json={"instances": instances}).json()
    return list(map(answer_in, answer["predictions"]))


def served_as_files(model, inputs):
    """Sends each as curl --data-binary does."""
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    bodies = map(json.dumps, inputs) if model.task == "qa" else inputs
    responses = (server_of(model.folder).post("/predict", content=body, headers=headers) for body in bodies)
    return [None if one.status_code == 400 else answer_in(one.json()["predictions"][0]) for one in responses]


def by_saved_model(model, inputs):
    serve = tf.saved_model.load(str(model.folder / "saved_model")).signatures["serving_default"]

    def run(names, given):
        arrays = {name: np.int32(array) for name, array in given.items()}
        if model.task == "text":
            return [serve(**arrays)["probabilities"].numpy()]
        ids, mask = arrays["input_ids"], arrays["attention_mask"]
        in_passage = np.arange(ids.shape[1]) > (ids == TOKENS.index("[SEP]")).argmax(axis=1)[:, None]
        outputs = serve(input_ids=ids, input_mask=mask, segment_ids=in_passage * mask)
        return [outputs[name].numpy() for name in ("start_logits", "end_logits")]

    def classify(data):
        try:
            outputs = serve(image_bytes=[data])
        except tf.errors.InvalidArgumentError as error:
            assert "cannot be read" in error.message
            return None
        return Answer(outputs["label"].numpy()[0].decode(), outputs["probability"].numpy()[0])

    if model.task == "images":
        return list(map(classify, inputs))
    # It takes tokens, as the exports do.
    return as_the_docs_tell(model, inputs, exported(model.folder, "onnx"), SimpleNamespace(run=run))


@functools.cache
def exported(folder, form):
    """Returns a working folder that has the export where the docs' examples look for it."""
    command("export", folder, "--format", form, "--out", folder.parent / form / "exported")
    return folder.parent / form


def in_onnx(model, inputs):
    folder = exported(model.folder, "onnx")
    return as_the_docs_tell(
        model, inputs, folder, onnxruntime.InferenceSession(folder / "exported/model.onnx")
    )


def in_litert(model, inputs):
    folder = exported(model.folder, "litert")
    card = read_json(folder / "exported/export.json")
    runner = Interpreter(str(folder / "exported/model.tflite")).get_signature_runner()

    def run(names, given):
        outputs = runner(
            **{spec["name"]: given[spec["name"]].astype(spec["dtype"]) for spec in card["inputs"]}
        )
        return [outputs[name] for name in card["outputs"]]

    return as_the_docs_tell(model, inputs, folder, SimpleNamespace(run=run))


def as_the_docs_tell(model, inputs, folder, session):
    """Runs the task's example in docs/export.md, on these inputs and with this runtime."""
    mark = {"images": "new.jpg", "text": "encode_batch(texts)", "qa": "def answer("}[model.task]
    (code,) = (example for example in EXAMPLES if mark in example)
    code = code.replace('onnxruntime.InferenceSession("exported/model.onnx")', "runtime")
    code = re.sub(r"(?m)^texts = .*", "", code)

    def run():
        with contextlib.chdir(folder):
            exec(code, names := {"runtime": session, "texts": inputs})
        return names

    def likeliest(row):
        return Answer(model.loaded.labels[row.argmax()], row.max())

    def classify(data):
        (folder / "new.jpg").write_bytes(data)
        try:
            return likeliest(run()["probabilities"][0])
        except ValueError as error:
            assert "to 8-bit RGB first" in str(error)
            return None

    if model.task == "images":
        return list(map(classify, inputs))
    if model.task == "text":
        return list(map(likeliest, run()["probabilities"]))
    answer = run()["answer"]
    return [Answer(answer(row["question"], row["context"])) for row in inputs]


def in_transformers(model, inputs, dtype):
    code = "from support.transformers_door import probabilities\nfound = probabilities(*given)"
    rows = in_pytorch(code, [model.folder, dtype, inputs])
    return [Answer(max(row, key=row.get), max(row.values())) for row in rows]


class Door(NamedTuple):
    ask: Callable[[Any, list], list[Answer | None]]
    tasks: tuple[str, ...] = tuple(CASES)
    refuses: tuple[str, ...] = ()  # these cases, and no others
    tolerance: float = TOLERANCE
    marks: tuple = ()
    reads_one_window: bool = False


DOORS = {
    "evaluate": Door(by_evaluate, tasks=("images",)),
    "predict": Door(by_predict),
    "batch": Door(in_a_batch),
    "server, JSON": Door(served_as_json),
    "server, files": Door(served_as_files),
    "SavedModel": Door(by_saved_model, refuses=("rotated WEBP",)),
    "ONNX": Door(in_onnx, refuses=("16 bits",)),
    "LiteRT": Door(in_litert, refuses=("16 bits",)),
    **{
        f"Transformers, {dtype}": Door(
            functools.partial(in_transformers, dtype=dtype),
            tasks=("text",),
            tolerance=tolerance,
            marks=(pytest.mark.parity,),
            reads_one_window=True,
        )
        for dtype, tolerance in {"float32": TOLERANCE, "float16": 0.01, "bfloat16": 0.07}.items()
    },
}


@pytest.mark.parametrize("task", CASES)
def test_the_model_answers_otherwise_for_each_input_misread(task, model_for):
    model, cases = model_for(task), CASES[task]
    misread = in_python(model, [case.misread for case in cases.values()])
    pairs = zip(cases, model.expected, misread, strict=True)
    assert [pair for pair in pairs if pair[1].agrees_with(pair[2], 4 * TOLERANCE)] == []


@pytest.mark.parametrize(
    ("task", "name"),
    [pytest.param(task, name, marks=door.marks) for name, door in DOORS.items() for task in door.tasks],
)
def test_a_door_answers_as_python_does_or_refuses(task, name, model_for):
    model, door, cases = model_for(task), DOORS[name], CASES[task]
    answers, expected = door.ask(model, given := [case.given for case in cases.values()]), model.expected
    if door.reads_one_window:
        cut = regraft.load(model.folder, max_tokens=model.loaded.network.architecture.max_seq_length)
        expected = in_python(SimpleNamespace(**vars(model) | {"loaded": cut}), given)
    rows = list(zip(cases, answers, expected, strict=True))
    assert {case for case, found, _ in rows if found is None} == cases.keys() & door.refuses
    assert [row for row in rows if row[1] and not row[1].agrees_with(row[2], door.tolerance)] == []


@pytest.mark.parametrize("task", CASES)
def test_a_frame_gets_pythons_answers_under_its_own_index_and_a_bad_row_a_reason(task, model_for):
    model = model_for(task)
    given = [case.given for case in CASES[task].values()][:2]
    rows = [one if isinstance(one, dict) else {"image" if task == "images" else "text": one} for one in given]
    rows.insert(1, dict.fromkeys(rows[0]))
    answers = model.loaded.predict(pd.DataFrame(rows, index=["b", "a", "b"]))
    assert answers.index.tolist() == ["b", "a", "b"]
    assert answers["reason"].notna().tolist() == [False, True, False]
    key = formatter_for(model.loaded.card).field_names()[0]
    listed = [formatter_for(model.loaded.card).fields(one)[key] for one in model.loaded.predict(list(given))]
    assert len(answers.iloc[0][key]) == len(listed[0])
    if task != "entities":  # whose probabilities' last digits depend on the batch
        assert answers[key].iloc[[0, 2]].tolist() == listed


@pytest.mark.parametrize("task", CASES)
def test_python_refuses_a_dictionary_of_columns_and_does_not_predict_for_their_names(task, model_for):
    columns = {"question": ["What colour is the cat?"], "context": ["The old cat is red."]}
    with pytest.raises(regraft.RegraftError, match=r"not a dict|has no"):
        model_for(task).loaded.predict(columns)
