"""Where the repository's files lie."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
TESTS = ROOT / "tests"
FIXTURES = TESTS / "fixtures"
