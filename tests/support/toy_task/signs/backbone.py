from regraft.errors import RegraftError
from regraft.tasks.base import ModelSummary

from .settings import SignSettings


def check_config(folder: str, name: str) -> None:
    raise RegraftError("Sign detection takes no checkpoint. Give --mode scratch.")


def check(backbone: str, name: str, options: SignSettings) -> ModelSummary:
    return ModelSummary("with one weight")
