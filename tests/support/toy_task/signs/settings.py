from regraft.settings import CommonSettings
from regraft.settings.base import Number, setting


class SignSettings(CommonSettings):
    HEADING = "Sign detection"

    border: Number = setting(0, "Numbers above this count as positive.", steps=["fine_tune"])
