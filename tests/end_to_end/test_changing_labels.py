"""Weeks in which classes are added, renamed, merged and dropped."""

import re
import uuid

import pytest
from support.pictures import speckled, write_files
from support.release_files import command, read_json
from support.spec_runner import compiled, execute

from regraft import RegraftError
from regraft.pipelines.training import build_pipeline

SHADES = {
    "red": (220, 30, 30),
    "green": (30, 220, 30),
    "blue": (30, 30, 220),
    "grey": (128, 128, 128),
    "white": (235, 235, 235),
}


@pytest.mark.slow
def test_every_change_of_classes_is_compared_in_full_and_promoted_on_merit(one_layer_backbone, tmp_path):
    spec = compiled(build_pipeline("images", "features", True))

    def week(label_map="", fail_on_refusal=False, id_column="", **names):
        files = {
            f"{name}/{shade}-{n}.png": speckled([*shade.encode(), n], SHADES[shade], size=(8, 8))
            for shade, name in names.items()
            for n in range(40)
        }
        folder = tmp_path / uuid.uuid4().hex
        paths = {
            "data": write_files(folder / "photos", files),
            "model": one_layer_backbone,
            "work": tmp_path / "work",
        }
        paths |= {"results": tmp_path / "out", "registry": tmp_path / "models"}
        if label_map:
            paths["label_map"] = write_files(folder, {"map.yaml": label_map.encode()}) / "map.yaml"
        settings = {"split": "50/20/30", "fail_on_refusal": fail_on_refusal, "max_shrink": 1.0}
        settings["id_column"] = id_column
        execute(spec, folder / "steps", {name: str(path) for name, path in paths.items()} | settings)
        return read_json(tmp_path / "out/verdict.json")

    def assert_promoted_on_all(verdict, key="comparison"):
        assert verdict["outcome"] == "promoted", verdict["reasons"]
        assert verdict[key]["examples"] == read_json(tmp_path / "out/metrics.json")["examples"]
        assert verdict["comparison"]["current"]["value"] > 95

    names = {name: name for name in ("red", "green", "blue", "grey")}
    week(id_column="none", **names)
    assert week(**names)["outcome"] == "unchanged"
    names["white"] = "white"
    assert_promoted_on_all(week(**names), "in_full")

    names |= {"red": "crimson", "white": "grey"}
    with pytest.raises(RegraftError, match="The gate refused version 3, and --fail-on-refusal was given"):
        week(fail_on_refusal=True, **names)
    refused = read_json(tmp_path / "out/verdict.json")
    assert refused["outcome"] == "refused" and "in_full" not in refused
    (offer,) = re.findall(
        r"(?s)--label-map, and a file that has:\n(.*?)\nTo use", "\n".join(refused["reasons"])
    )
    assert offer.split() == ["red:", "crimson", "white:", "grey"]
    assert_promoted_on_all(week(offer, **names))

    # The registry keeps the first map, for the data that still has a former name too.
    assert_promoted_on_all(week("blue: null", **names | {"red": "red"}))
    assert read_json(tmp_path / "out/model/model.json")["labels"] == ["crimson", "green", "grey"]
    assert "* 5" in re.sub(" +", " ", command("models", "list", tmp_path / "models"))
