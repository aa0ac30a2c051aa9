"""The README and the docs are true: their commands parse, their links hold, and their Python runs."""

import re
import shlex
import subprocess
import sys

import pytest
import typer
from support.paths import ROOT
from support.pictures import COLOURS, speckled, write_classes
from support.release_files import command, unpack
from support.tiny_models import write_checkpoint

from regraft.cli import app
from regraft.cli.flags import explicit
from regraft.settings import aliases
from regraft.settings.cloud import Cloud
from regraft.settings.file import read_settings_file
from regraft.tasks.settings import Settings

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```$")
# The first shows parts of Regraft's own source. The tests of their subjects run the others'.
NOT_RUN_HERE = ("development.md", "entities.md", "export.md", "scaling.md", "tracking.md")
# What the README takes for granted.
FRAMES = "import pandas\ntrain = new = pandas.read_csv('photos.csv')\n"
PROGRAM = typer.main.get_command(app)


def blocks(*languages):
    found = ((page, *block) for page in PAGES for block in FENCE.findall(page.read_text()))
    return [(page.name, text) for page, language, text in found if language in languages]


def whole_commands():
    for page, text in blocks("sh", "console"):
        for line in re.findall(r"(?m)^ *(?:\$ )?regraft (.*)", text.replace("\\\n", " ")):
            yield pytest.param(shlex.split(line, comments=True), id=f"{page}: {line[:50]}")


def mentioned_commands():
    for page in PAGES:
        for line in set(re.findall(r"`regraft ([a-z][^`]*)`", FENCE.sub("", page.read_text()))):
            yield page.name, line.split()


def resolved(words):
    """Returns the command that some words name, and the rest of them."""
    found = PROGRAM
    while hasattr(found, "commands") and words:
        found, words = found.commands[words[0]], words[1:]
    return found, words


@pytest.mark.parametrize("words", whole_commands())
def test_a_command_parses_and_its_settings_are_valid(words):
    words = aliases.translate(words) if words[0] in ("run", "compile") else words
    found, arguments = resolved(words)
    given = explicit(found.make_context(words[0], arguments).params)
    assert given
    if words[0] in ("run", "check") and "config" not in given:
        Settings(
            **{name: value for name, value in given.items() if name in Settings.model_fields and value != ()}
        )


def test_a_command_that_a_sentence_mentions_has_its_flags():
    for page, words in mentioned_commands():
        found, arguments = resolved(words)
        flags = {"--help", *(flag for own in found.params for flag in (*own.opts, *own.secondary_opts))}
        assert {word for word in arguments if word.startswith("--")} <= flags, (page, words)


@pytest.mark.parametrize(("page", "text"), blocks("yaml"), ids=lambda value: value[:20])
def test_a_settings_file_is_valid(page, text, tmp_path):
    (tmp_path / "a.yaml").write_text(text)
    settings = Settings(**read_settings_file(str(tmp_path / "a.yaml")))
    assert settings.data or settings.cloud != Cloud()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text()))
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", target.read_text()))
            assert anchor in {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}, (
                path
            )


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert linked == {page.name for page in (ROOT / "docs").glob("*.md")}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A folder with what the examples name. A tiny checkpoint lies under the default model's name."""
    root, released = tmp_path_factory.mktemp("project"), unpack(tmp_path_factory.mktemp("release"), "0.2")
    write_classes(root / "photos", dict.fromkeys(COLOURS, 30))
    (root / "new.jpg").write_bytes(speckled(0, COLOURS["red"], kind="JPEG"))
    listed = (f"{path.relative_to(root)},{path.parent.name}\n" for path in sorted(root.glob("photos/*/*")))
    (root / "photos.csv").write_text("".join(["image,label\n", *listed]))
    (root / "facebook").mkdir()
    write_checkpoint(root / "facebook/dinov2-small", "dinov2")
    (root / "runs").mkdir()
    for name, run in (("photos", "abstaining"), ("squad", "questions"), ("tickets", "texts")):
        (released / run / "out").rename(root / "runs" / name)
    command("compile", "--components", root / "regraft-components", "--image", "example.com/regraft:1")
    return root


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        pytest.param(text, id=page)
        for page, text in blocks("python")
        if page not in NOT_RUN_HERE and "from transformers" not in text  # the parity tests make those calls
    ],
)
def test_a_python_example_runs(project, text):
    (project / "example.py").write_text(FRAMES * ("run(train" in text and "pandas" not in text) + text)
    done = subprocess.run([sys.executable, "example.py"], cwd=project, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
