"""Reads the Python examples in the docs."""

import re

from support.paths import DOCS


def first_example(page):
    return re.search(r"(?s)```python\n(.*?)```", (DOCS / page).read_text())[1]
