"""YAML aliases in a settings file work, and cannot be made to fill the memory."""

import pytest

from regraft import RegraftError
from regraft.settings.file import read_settings_file


def read(tmp_path, text):
    (tmp_path / "s.yaml").write_text(text)
    return read_settings_file(str(tmp_path / "s.yaml"))


def nested(width, depth):
    """Returns a list whose last item, written out, has `width ** depth` values."""
    items = ["x", *(f"*a{level}" for level in range(depth - 1))]
    return "[" + ",".join(f"&a{level} [{','.join([item] * width)}]" for level, item in enumerate(items)) + "]"


def test_an_alias_repeats_a_section(tmp_path):
    steps = read(tmp_path, "cloud:\n steps:\n  train: &big {cpu: 8}\n  evaluate: *big")["cloud"]["steps"]
    assert steps == {"train": {"cpu": "8"}, "evaluate": {"cpu": "8"}}


@pytest.mark.parametrize("place", ["? {}\n: 1", "drop: {}", "cloud:\n ? {}\n : 1", "cloud:\n a: {}"])
@pytest.mark.parametrize(
    ("width", "depth", "message"), [(100, 3, "repeats too much"), (2, 40, "in place of a name|cloud holds")]
)
def test_nested_aliases_are_refused_wherever_they_are(tmp_path, place, width, depth, message):
    with pytest.raises(RegraftError, match=message):
        read(tmp_path, place.format(nested(width, depth)))
