"""The report in headless Chromium. Screenshots are left in pytest's temporary folder."""

import html
import json
import re
import shutil
import subprocess
import urllib.parse

import numpy as np
import pytest
from support.csv_files import read_rows
from support.pictures import COLOURS, speckled, write_files
from support.release_files import command
from support.task_parts import extract_features
from support.tiny_entities import sentences, spans_in, write_objects, write_token_classifier

from regraft import registry
from regraft.classification.audit.run import audit
from regraft.classification.extraction import Extraction
from regraft.comparison.scoring import compare
from regraft.settings import ClassifierOptions, GateOptions
from regraft.steps.evaluate import evaluate
from regraft.steps.promote import promote
from regraft.steps.report import write_report
from regraft.tasks.images.features import fit_classifier
from regraft.tasks.settings import CompareOptions

ODD_LABELS = ["<b>", "=1+1", "\"><img src=x onerror='alert(1)'>", "a_very_long_label_" * 6]
MEASURE = """<script>onload = () => {
  const page = document.querySelector("iframe").contentDocument, images = [...page.images];
  document.title = JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    images: images.length, broken: images.filter(image => !image.naturalWidth).length,
    headings: [...page.querySelectorAll("th")].map(cell => cell.textContent),
    marks: Object.fromEntries([...page.querySelectorAll("section[id]")].map(
      part => [part.id, [...new Set([...part.querySelectorAll("mark")].map(mark => mark.className))]]
    )),
  });
}</script>"""

REVIEW = """<script>onload = () => {
  const page = document.querySelector("iframe").contentDocument, link = page.querySelector("#corrections a");
  const visible = () => [...page.querySelectorAll(".cell select")].filter(menu => menu.offsetParent);
  const choose = (menu, label) => {
    menu.dispatchEvent(new Event("focus"));
    menu.value = label;
    menu.dispatchEvent(new Event("change"));
  };
  const atFirst = [visible().length, Boolean(link.offsetParent)];
  for (const id of ["cell-4-4", "cell-4-2"]) page.querySelector(`[aria-controls=${id}]`).click();
  const [first, second, third] = visible();
  choose(first, "=1+1"); choose(second, '"a", b'); choose(third, "blue"); choose(third, "");
  document.title = JSON.stringify({
    atFirst, shown: visible().map(menu => menu.dataset.file), saved: link.href,
    marked: page.querySelectorAll("figure.marked").length, canSave: link.getClientRects().length > 0,
  });
}</script>"""


@pytest.fixture(scope="module", params=[5, 764])
def pages(request, ingest, backbones, tmp_path_factory):
    """The report of a second version, which has one more class than the first, and their comparison."""
    root, rng = tmp_path_factory.mktemp(f"classes{request.param}-"), np.random.default_rng(0)
    labels = [*ODD_LABELS, *(f"class {n}" for n in range(request.param - len(ODD_LABELS)))]
    colours, per_class = rng.uniform(0, 255, (len(labels), 3)), 6 if len(labels) > 100 else 60
    records, features, model, scores = (
        str(root / name) for name in ("records", "features", "model", "scores")
    )
    for classes in (range(len(labels) - 1), [len(labels) - 1]):
        files = {
            f"{labels[k]}/{n}.png": speckled([k, n], colours[k], spread=20)
            for k in classes
            for n in range(60 if labels[k] in ODD_LABELS else per_class)
        }
        ingest(write_files(root / "data", files), records, split="60/20/20")
        extract_features(Extraction(records, backbones["vit"], features))
        fit_classifier(features, backbones["vit"], model, ClassifierOptions(classifier="logistic"), False)
        evaluate(model, records, scores)
        verdict = promote(model, records, scores, registry.named(str(root / "models")), GateOptions())
    assert verdict.comparison
    audit(features, str(root / "findings"))
    write_report(model, records, scores, str(root / "report.html"), str(root / "findings"), verdict.folder)
    versions = [str(root / f"models/versions/{number}/model") for number in (1, 2)]
    compare(versions, str(root / "data"), str(root / "compared"), CompareOptions())
    command("predict", model, root / "data", "--out", root / "batch")
    return root


def title_after(script, page, width):
    """Opens the page in a frame, since a window cannot be as narrow as a phone. The script leaves JSON."""
    frame, content = page.with_name(f"{width}.html"), html.escape(page.read_text())
    frame.write_text(
        f'<meta charset="utf-8">{script}<iframe width={width} height=3000 srcdoc="{content}"></iframe>'
    )
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]
    flags += [f"--window-size={width + 30},3030", f"--screenshot={frame.with_suffix('.png')}", "--dump-dom"]
    browser = subprocess.run(
        [shutil.which("chromium") or "chrome", *flags, frame], capture_output=True, text=True, timeout=120
    )
    return json.loads(html.unescape(re.search(r"<title>(\{.*?)</title>", browser.stdout)[1]))


@pytest.mark.parametrize("width", [375, 1280])
@pytest.mark.parametrize("name", ["report.html", "compared/comparison.html", "batch/report.html"])
def test_the_page_fits_its_pictures_load_and_labels_stay_text(pages, name, width):
    layout = title_after(MEASURE, pages / name, width)
    assert layout["overflow"] == 0
    assert layout["broken"] == 0
    assert (layout["images"] > 0) == name.endswith("report.html")
    assert set(ODD_LABELS) <= set(layout["headings"]) or (
        name.startswith("batch") and len(layout["headings"]) > 30
    )


@pytest.mark.parametrize("width", [375, 1280])
def test_a_report_on_entities_fits_and_marks_each_kind_of_mistake(width, tmp_path):
    model = write_token_classifier(tmp_path / "ner", ["O", *(f"B-{label}" for label in ODD_LABELS)])
    texts = [f"{text} <i>{'x' * 300}" for text in sentences(30)]
    rows = ({"text": t, "label": [(a, b, ODD_LABELS[a % 4]) for a, b, _ in spans_in(t)]} for t in texts)
    command("evaluate", model, write_objects(tmp_path / "a.jsonl", rows), "--out", tmp_path / "out")
    layout = title_after(MEASURE, tmp_path / "out/report.html", width)
    assert (layout["overflow"], layout["images"]) == (0, 0)
    assert set(ODD_LABELS) <= set(layout["headings"])
    assert layout["marks"]["invented"] == ["wrong"]
    assert layout["marks"]["mistyped"] == layout["marks"]["wrong_edges"] == ["right", "wrong"]


def test_a_cell_opens_and_its_corrections_are_saved_as_a_file_that_the_next_run_applies(
    colour_model, tmp_path
):
    files = {f"red/{n}, \u00e9.png": speckled(n, COLOURS["blue"]) for n in range(3)} | {
        "red/3.png": speckled(3, COLOURS["red"])
    }
    files |= {
        f"{label}/0.png": speckled(n, COLOURS["green"]) for n, label in enumerate(['"a", b', "=1+1", "green"])
    }
    data, saved = write_files(tmp_path / "data", files), tmp_path / "corrections.csv"
    saved.write_text("file,label\ngreen/0.png,blue\n")
    command("evaluate", colour_model, data, "--out", tmp_path / "first", "--corrections", saved)
    seen = title_after(REVIEW, tmp_path / "first/report.html", 1280)
    assert seen["atFirst"] == [0, False]
    assert sorted(seen["shown"]) == sorted(files)[3:6]
    assert (seen["marked"], seen["canSave"]) == (4, True)  # each is among the most confident mistakes too

    saved.write_bytes(urllib.parse.unquote_to_bytes(seen["saved"].partition(",")[2]))
    command("evaluate", colour_model, data, "--out", tmp_path / "second", "--corrections", saved)
    labels = {row["file"]: row["label"] for row in read_rows(tmp_path / "second/predictions.csv")}
    assert [labels[name] for name in (*seen["shown"], "green/0.png")] == ["'=1+1", '"a", b', "red", "blue"]
