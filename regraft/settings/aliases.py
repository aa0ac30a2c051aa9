"""The option names of BERT's run_squad.py and of slim's training script, which the docs list."""

from collections.abc import Sequence

from regraft.errors import RegraftError
from regraft.settings.base import flag_of

_RENAMED = {
    "train_file": "data",
    "predict_file": "test_data",
    "output_dir": "out",
    "init_checkpoint": "model",
    "train_batch_size": "batch_size",
    "num_train_epochs": "epochs",
    "dataset_dir": "data",
    "train_dir": "out",
    "checkpoint_path": "model",
    "checkpoint_exclude_scopes": "drop",
    "train_image_size": "image_size",
}
# A run always trains and predicts, sizes its own inference batches, and detects SQuAD 2.0 from the data.
IGNORED = ("do_train", "do_predict", "version_2_with_negative", "use_tpu", "predict_batch_size")
_SWITCHES = ("do_lower_case", "do_train", "do_predict", "version_2_with_negative", "use_tpu")
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "1"), True) | dict.fromkeys(("false", "f", "no", "0"), False)


def setting_for(name: str) -> str:
    key = name.strip().lstrip("-").replace("-", "_")
    return _RENAMED.get(key, key)


def translate(arguments: Sequence[str]) -> list[str]:
    """Rewrites the arguments of `regraft run` in Regraft's own flags."""
    result = []
    rest = list(arguments)
    while rest and rest[0] != "--":
        argument = rest.pop(0)
        flag, equals, value = argument.partition("=")
        name = setting_for(flag)
        if not flag.startswith("--"):
            result.append(argument)
        elif name in _SWITCHES:
            value = rest.pop(0) if not equals and rest and rest[0].lower() in _BOOLEANS else value
            result += _switch(name, value or "true")
        elif name in ("data", "epochs", "beam", *IGNORED) and (equals or rest):
            # Taken here, since Beam's options look like flags too.
            value = value if equals else rest.pop(0)
            value = value.removesuffix(".0") if name == "epochs" else value
            if name not in IGNORED:
                result.append(value if name == "data" else f"--{name}={value}")
        else:
            result.append(f"{flag_of(name)}{equals}{value}")
    return result + rest


def _switch(name: str, value: str) -> list[str]:
    if value.lower() not in _BOOLEANS:
        raise RegraftError(f"--{name} is {value}, but should be True or False.")
    enabled = _BOOLEANS[value.lower()]
    if name == "do_train" and not enabled:
        raise RegraftError(
            "A run always trains. To score a trained model: regraft evaluate MODEL DATA --out DIR"
        )
    if name == "use_tpu" and enabled:
        raise RegraftError("Regraft trains on CPUs and GPUs. Leave out --use_tpu.")
    return ["--do-lower-case" if enabled else "--no-do-lower-case"] if name == "do_lower_case" else []
