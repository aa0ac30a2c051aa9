"""The report in headless Chromium. Screenshots are left in pytest's temporary folder."""

import html
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from pictures import speckled, write_files

from regraft import registry
from regraft.compare.scoring import compare
from regraft.settings import ClassifierOptions, CompareOptions, GateOptions
from regraft.steps.evaluate import evaluate
from regraft.steps.promote import promote
from regraft.steps.report import write_report
from regraft.tasks.images.features.audit import audit
from regraft.tasks.images.features.classifier import fit_classifier
from regraft.tasks.images.features.extract import extract_features

ODD_LABELS = ["<b>", "=1+1", "\"><img src=x onerror='alert(1)'>", "a_very_long_label_" * 6]
MEASURE = """<script>onload = () => {
  const page = document.querySelector("iframe").contentDocument, images = [...page.images];
  document.title = JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    images: images.length, broken: images.filter(image => !image.naturalWidth).length,
    headings: [...page.querySelectorAll("th")].map(cell => cell.textContent),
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
        extract_features(records, backbones["vit"], features)
        fit_classifier(features, backbones["vit"], model, ClassifierOptions(classifier="logistic"), False)
        evaluate(model, records, scores)
        verdict = promote(model, records, scores, registry.named(str(root / "models")), GateOptions())
    assert verdict.comparison
    audit(features, str(root / "findings"))
    write_report(model, records, scores, str(root / "report.html"), str(root / "findings"), verdict.folder)
    versions = [str(root / f"models/versions/{number}/model") for number in (1, 2)]
    compare(versions, str(root / "data"), str(root / "compared"), CompareOptions())
    return root


@pytest.mark.parametrize("width", [375, 1280])
@pytest.mark.parametrize("name", ["report.html", "compared/comparison.html"])
def test_the_page_fits_its_pictures_load_and_labels_stay_text(pages, name, width):
    page = pages / name
    # In a frame, since a window cannot be as narrow as a phone.
    frame = page.with_name(f"{width}.html")
    content = html.escape(page.read_text())
    frame.write_text(
        f'<meta charset="utf-8">{MEASURE}<iframe width={width} height=3000 srcdoc="{content}"></iframe>'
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
    layout = json.loads(html.unescape(re.search(r"<title>(\{.*?)</title>", browser.stdout)[1]))
    assert layout["overflow"] == 0
    assert layout["broken"] == 0
    assert (layout["images"] > 0) == (name == "report.html")
    assert set(ODD_LABELS) <= set(layout["headings"])
