"""With a registry, --out/model is always the current model."""

import pytest
from support.release_files import command
from support.toy_weeks import Weeks

import regraft
from regraft import RegraftError
from regraft.comparison.runs import open_run
from regraft.model_card import ModelCard
from regraft.tasks.settings import TaskSettings


@pytest.fixture
def weeks(tmp_path, monkeypatch):
    return Weeks(tmp_path, monkeypatch)


def borders(weeks):
    folders = (str(weeks.out / name) for name in ("model", "refused-model"))
    return [
        ModelCard.read(folder).network["border"] if ModelCard.is_in(folder) else None for folder in folders
    ]


def test_a_refused_model_lies_beside_the_current_one_until_a_later_one_is_promoted(weeks):
    weeks.run(border=1)
    for outcome in ("refused", "unchanged"):
        assert weeks.run(border=20)["outcome"] == outcome
        assert borders(weeks) == [1, 20]
        assert regraft.load(weeks.out).card.network["border"] == 1
    assert weeks.run(border=0)["outcome"] == "promoted"
    assert borders(weeks) == [0, None]
    assert not (weeks.out / "refused-model").exists()


def test_the_next_run_follows_a_rollback(weeks):
    weeks.run(border=1)
    weeks.run(border=0)
    command("models", "rollback", weeks.models)
    assert weeks.run(border=0)["outcome"] == "unchanged"
    assert borders(weeks) == [1, 0]


def test_a_refused_first_model_leaves_nothing_to_predict_with(weeks):
    assert weeks.run(border=20, min_score=95)["outcome"] == "refused"
    assert borders(weeks) == [None, 20]
    with pytest.raises(RegraftError, match="holds only a model that its registry refused"):
        regraft.load(weeks.out)


def test_a_comparison_takes_the_model_that_the_run_trained(weeks):
    weeks.run(border=1)
    weeks.run(border=20)
    run = open_run(str(weeks.out), TaskSettings())
    assert (run.card.network["border"], run.folder) == (20, str(weeks.out))
