import sys

import pytest

from regraft.errors import RegraftError
from regraft.runners.demo import write_digits


def test_without_scikit_learn_the_demo_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.datasets", None)
    with pytest.raises(RegraftError, match=r"pip install 'regraft\[demo\]'"):
        write_digits(str(tmp_path / "digits"))
    assert not list(tmp_path.iterdir())
