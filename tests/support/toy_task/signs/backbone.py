from regraft.errors import RegraftError
from regraft.tasks.base import ModelSummary


def check_config(folder, name):
    raise RegraftError("Sign detection takes no checkpoint. Give --mode scratch.")


def check(backbone, name, options):
    return ModelSummary("with one weight")
