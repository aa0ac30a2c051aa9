"""The option names of BERT's run_squad.py and of slim's training script, as docs/migrating.md lists them."""

from collections.abc import Collection, Sequence

from regraft.errors import RegraftError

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
# A run always trains and predicts, sizes its own inference batches, and sees from the data if it is SQuAD
# 2.0.
NEEDLESS = ("do_train", "do_predict", "version_2_with_negative", "predict_batch_size")


def setting_for(name: str) -> str:
    plain = name.strip().lstrip("-").replace("-", "_")
    return _RENAMED.get(plain, plain)


def translated(arguments: Sequence[str], switches: Collection[str]) -> list[str]:
    """A command line in Regraft's flags. `switches` are the settings that are only on or off."""
    result, rest = [], list(arguments)
    while rest and rest[0] != "--":
        argument = rest.pop(0)
        flag, equals, value = argument.partition("=")
        name = setting_for(flag)
        if not flag.startswith("--"):
            result.append(argument)
            continue
        is_switch = name in switches or name in NEEDLESS[:3]
        if (
            not equals
            and rest
            and (rest[0].lower() in ("true", "false") if is_switch else name in ("data", *NEEDLESS))
        ):
            equals, value = "=", rest.pop(0)
        flag = name.replace("_", "-")
        if name == "do_train" and value.lower() == "false":
            raise RegraftError(
                "A run always trains. To score a trained model: regraft evaluate MODEL DATA --out DIR"
            )
        if name == "data":
            result.append(value)
        elif is_switch and name not in NEEDLESS:
            result.append(f"--{'no-' * (value.lower() in ('false', '0'))}{flag}")
        elif name not in NEEDLESS:
            result.append(f"--{flag}{equals}{value.removesuffix('.0') if name == 'epochs' else value}")
            if name == "epochs" and not equals and rest:
                result.append(rest.pop(0).removesuffix(".0"))
    return result + rest
