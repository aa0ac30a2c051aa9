"""The search among views of the examples, with views whose worth and cost are known."""

import time
import zlib

import numpy as np
import pytest
from PIL import Image
from support.exports import assert_agrees_on_images
from support.pictures import COLOURS, encoded, write_files
from support.release_files import command, read_json
from support.task_parts import extract_features
from support.tiny_texts import LABELS, write_encoder, write_texts

import regraft
from regraft import RegraftError
from regraft.checkpoints.strip import strip_head
from regraft.classification.embedder import CachedEmbedder
from regraft.classification.extraction import Extraction, View
from regraft.classification.search_space import Change, Space
from regraft.classification.timing import Extracted
from regraft.classification.view_search import extract_best
from regraft.clock import Clock
from regraft.evaluation.footprint import Footprint
from regraft.model_card import ModelCard
from regraft.settings import ClassifierOptions
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.images import candidates, features
from regraft.tasks.text.data.records import FORMAT


class Noisy(CachedEmbedder):
    noun = "text"
    lookup_size = 256

    def __init__(self, choices, cache, count):
        super().__init__(cache.for_network(f"{zlib.crc32(str(choices).encode()):032x}", 3, count))
        self.choices = choices

    def for_export(self, batches):
        return self.choices, []

    def compute(self, texts):
        for text in texts:
            time.sleep(self.choices.get("seconds", 0))
            noise = np.random.default_rng(zlib.crc32(text.encode())).normal(size=3)
            signal = np.array([label in text for label in LABELS])
            yield (noise + self.choices.get("signal", 1) * signal).astype(np.float32)


def view_of(backbone, choices, given=()):
    choices = dict(given) | choices
    if choices.get("fails") == "late":
        choices["signal"] = np.nan
    work = choices.get("work", 1) + 1e11 * choices.get("seconds", 0)
    return View(
        str(choices), backbone, lambda _, count, cache: Noisy(choices, cache, count), choices, 256, work
    )


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("views")
    strip_head(str(write_encoder(root / "bert")), str(root / "backbone"))
    flags = "--model", root / "bert", "--split", "80/10/10"
    command("preprocess", write_texts(root / "a.csv", 450), *flags, "--out", root / "records")
    return root


def search(
    root,
    out,
    *changes,
    fallbacks=(),
    given=(),
    limit=None,
    searched="view,model",
    smaller=(),
    most=(),
    **more,
):
    options = ClassifierOptions(search=searched, time_limit=limit, **dict(most))
    folders = (str(path) for path in (root / "records", root / "backbone", out))
    asked = Extraction(*folders, search=options, clock=Clock(options.seconds), **more)
    space = Space(
        lambda backbone, choices: view_of(backbone, choices, given), changes, fallbacks, smaller=smaller
    )
    return extract_best(asked, FORMAT, space), Extracted.read(str(out)).board


def change(name, **choices):
    return Change(name, ("view",), choices)


def test_a_clear_gain_wins_and_a_tie_goes_to_less_work(root, tmp_path, capsys):
    changes = change("dearer", work=2), change("better", signal=3), change("cheaper", work=0.5)
    worse = change("cheaper but worse", work=0.1, signal=0.5)
    found, board = search(root, tmp_path / "out", *changes, worse, cache=FeatureCache(str(tmp_path), 1))
    assert found.architecture == {"signal": 3, "work": 0.5}
    assert [one.outcome.rpartition(" ")[2] for one in board.candidates] == [
        "",
        "left",
        "taken",
        "taken",
        "left",
    ]
    assert "150 of 450 texts passed through the network" in capsys.readouterr().err


def test_a_part_of_a_large_sample_settles_a_plain_case_and_never_a_tie_for_less_work(root, tmp_path):
    (tmp_path / "backbone").symlink_to(root / "backbone")
    flags = "--model", root / "bert", "--split", "90/5/5", "--allow", "twins"
    command("preprocess", write_texts(tmp_path / "a.csv", 1500), *flags, "--out", tmp_path / "records")
    changes = change("no better", work=2), change("better", signal=3), change("cheaper", work=0.5)
    found, board = search(tmp_path, tmp_path / "out", *changes, limit="1h")
    assert found.architecture == {"signal": 3, "work": 0.5}
    *sizes, whole = (int(one.scored_on.split()[3].replace(",", "")) for one in board.candidates)
    assert whole > 1200
    # The view that is held has a row beside its rival's, on the same examples.
    assert sizes == [whole // 4] * 3 + [whole]
    assert board.candidates[2].candidate == board.candidates[3].candidate


def test_what_the_user_named_is_not_searched(root, tmp_path):
    found, board = search(root, tmp_path, change("better", signal=3), searched="model")
    assert (found.architecture, board.candidates) == ({}, [])


def test_a_candidate_that_fails_costs_only_itself(root, tmp_path):
    missing = Change("another model", ("model",), {"model": str(tmp_path / "none")}, megabytes=5)
    found, board = search(
        root, tmp_path / "out", missing, change("broken", fails="late"), change("better", signal=3)
    )
    assert found.architecture == {"signal": 3}
    assert [sentence.split(": ")[0] for sentence in board.passed_over] == [
        "Passed over another model",
        "Passed over broken",
    ]


def test_another_model_is_fetched_only_with_time_to_try_it_and_then_lies_with_the_features(
    root, tmp_path, capsys
):
    larger = Change(
        "larger", ("model",), {"model": str(root / "bert"), "signal": 3}, needs_time=True, megabytes=5
    )
    assert not search(root, tmp_path / "no limit", larger)[0].architecture
    _, board = search(root, tmp_path / "short", larger._replace(cost=1e9), limit="1h")
    assert "it would take about" in board.passed_over[0]
    assert "Fetching" not in capsys.readouterr().err
    assert search(root, tmp_path / "long", larger, limit="1h")[0].architecture["signal"] == 3
    assert "(5 MB)" in capsys.readouterr().err
    assert (tmp_path / "long/backbone/model.safetensors").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("signal", "limit", "tuned", "taken"),
    [
        (1.15, "35s", True, False),
        (1.15, "1h", True, True),
        (1.15, "35s", False, True),
        (3, "35s", True, True),
    ],
)
def test_a_slower_view_must_gain_what_the_training_that_it_displaces_would(
    signal, limit, tuned, taken, root, tmp_path
):
    slower = Change("slower", ("view",), {"signal": signal, "seconds": 0.004}, needs_time=True)
    found, board = search(
        root, tmp_path, slower, given={"seconds": 0.001}, limit=limit, for_fine_tuning=tuned
    )
    assert board.candidates[1].outcome.startswith("better")
    assert board.candidates[1].outcome.endswith("so taken" if taken else "but too slow")
    assert ("signal" in found.architecture) == taken


@pytest.mark.parametrize(
    ("signal", "searched", "taken"),
    [(2.5, "view,mode", True), (0.2, "view,mode", False), (2.5, "view", False)],
)
def test_a_view_that_training_would_drop_is_tried_only_near_the_ceiling(
    signal, searched, taken, root, tmp_path
):
    changes = change("dearer", work=2), change("averaged", signal=9)._replace(can_be_tuned=False)
    given = {"signal": signal}
    found, _ = search(root, tmp_path, *changes, given=given, searched=searched, for_fine_tuning=True)
    assert found.architecture == {"signal": 9 if taken else signal}


def test_too_little_time_takes_the_dearest_fallback_that_fits_or_names_the_time_that_would_do(root, tmp_path):
    fallbacks = change("slow", seconds=50), change("quick", seconds=0, work=2), change("quicker", seconds=0)
    found, _ = search(root, tmp_path / "out", fallbacks=fallbacks, given={"seconds": 100}, limit="10m")
    assert found.architecture == {"seconds": 0, "work": 2}
    with pytest.raises(RegraftError, match=r"(?s)No model can be had in 5 s.*Give --time-limit \d+s"):
        search(root, tmp_path / "none", limit="5s")


def test_a_week_starts_from_the_last_winner_unless_the_time_has_changed(root, tmp_path):
    first, _ = search(root, tmp_path / "first", better := change("better", signal=3))
    fields = {
        "task": "text",
        "labels": [],
        "network": {},
        "history": [],
        "best_epoch": 0,
        "measure": "accuracy",
    }
    card = ModelCard(made_from=first.made_from, **fields)
    second, board = search(root, tmp_path / "second", better, last_winner=card)
    assert (second.architecture, board.candidates) == ({"signal": 3}, [])
    assert len(search(root, tmp_path / "third", better, last_winner=card, limit="1h")[1].candidates) == 2


@pytest.mark.slow
def test_a_label_at_the_edge_makes_the_whole_image_win(backbones, ingest, tmp_path):
    def picture(number, label):
        pixels = np.random.default_rng(number).integers(256, size=(24, 72, 3), dtype=np.uint8)
        pixels[:, :16] = pixels[:, :16] // 4 + np.array(COLOURS[label]) * 3 // 4
        return encoded(Image.fromarray(pixels))

    files = {f"{label}/{n}.png": picture(n, label) for n, label in enumerate(["red", "blue"] * 200)}
    ingest(write_files(tmp_path / "in", files), tmp_path / "records", split="90/5/5", allow="twins")
    folders = str(tmp_path / "records"), backbones["dinov2"], str(tmp_path / "out")
    found = extract_features(Extraction(*folders, search=ClassifierOptions(search="view")))
    cropped, whole = Extracted.read(folders[2]).board.candidates
    assert found.architecture["preprocessing"]["crop"] is None
    assert cropped.score < 0.65 < 0.95 < whole.score


@pytest.mark.parametrize(
    ("family", "export"),
    [
        pytest.param("dinov2", "onnx", marks=pytest.mark.slow),
        pytest.param("resnet", "litert", marks=pytest.mark.sweep),
    ],
)
def test_a_model_with_flips_answers_alike_for_a_mirror_image(family, export, backbones, records, tmp_path):
    chosen = {"flips": True, "whole": True}
    assert chosen.keys() <= {key for one in candidates.CHANGES for key in one.choices}
    options = ClassifierOptions(search="view", classifier="auto")
    folders = records, backbones[family], str(tmp_path / "features")
    made_from = extract_features(Extraction(*folders)).made_from
    terms = f"{made_from.checkpoint_fingerprint[:12]}, no limit"
    made_from.settings["extract_features"] = chosen | {"chosen_for": terms}
    fields = {
        "task": "images",
        "labels": [],
        "network": {},
        "history": [],
        "best_epoch": 0,
        "measure": "accuracy",
    }
    card = ModelCard(made_from=made_from, **fields)
    extract_features(Extraction(*folders, join_blocks=True, search=options, last_winner=card))
    features.fit_classifier(folders[2], folders[1], str(model := tmp_path / "model"), options)
    assert read_json(model / "model.json")["format_version"] == 7
    pixels = np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype=np.uint8)
    pixels[:, :20, 0] = 0
    one, mirrored = regraft.load(model).predict([pixels, pixels[:, ::-1].copy()])
    assert one.probabilities == pytest.approx(mirrored.probabilities, abs=1e-4)
    command("export", model, "--format", export, "--out", tmp_path / "export")
    assert_agrees_on_images(model, tmp_path / "export")
    strip_head(str(model), str(tmp_path / "again"))
    again = extract_features(Extraction(records, str(tmp_path / "again"), str(tmp_path / "more")))
    assert "flips" not in again.architecture


def within(root, out, *changes, smaller=(), **limits):
    """The given view has 50 MB and takes 40 ms. Returns the chosen one, and those that were measured."""
    measured = []

    def measure(choices, batches):
        measured.append(choices.get("mb", 50))
        return Footprint(measured[-1], 40 * choices.get("work", 1))

    found, _ = search(root, out, *changes, smaller=smaller, most=limits, measure=measure)
    return found.architecture, measured


def test_under_a_size_limit_the_dearest_that_fits_wins_and_no_larger_takes_its_place(root, tmp_path):
    way = [change("cut", mb=mb, signal=mb / 20) for mb in (30, 14, 9)]
    better = change("larger", mb=99, signal=9)
    chosen, measured = within(root, tmp_path, better, smaller=[way], max_size_mb=15.5)
    assert (chosen["mb"], measured) == (14, [50, 30, 14, 99])
    assert Extracted.read(str(tmp_path)).room.beside == pytest.approx(1.19e6, abs=1000)


def test_under_a_latency_limit_the_better_way_of_shrinking_wins_and_the_slow_go_unmeasured(root, tmp_path):
    blunt = [change("cut", work=work, signal=0.3, mb=mb) for work, mb in ((0.8, 8), (0.15, 2))]
    sharp = [change("other", work=0.18, signal=3, mb=3)]
    chosen, measured = within(root, tmp_path, smaller=[blunt, sharp], max_latency_ms=10)
    assert (chosen["signal"], measured) == (3, [50, 2, 3])


def test_if_none_fits_the_error_names_the_nearest_and_a_limit_that_it_keeps_to(root, tmp_path):
    smaller = [[change("cut", mb=mb) for mb in (30, 20)], [change("other", mb=25)]]
    with pytest.raises(
        RegraftError, match=r"The nearest is {'mb': 20}, with 20\.0 MB.*\nGive --max-size-mb 21\.6 or"
    ):
        within(root, tmp_path / "a", smaller=smaller, max_size_mb=5)
    assert within(root, tmp_path / "b", smaller=smaller, max_size_mb=21.6)[0] == {"mb": 20}
