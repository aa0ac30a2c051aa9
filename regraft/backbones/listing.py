"""What users are told of a family: in `regraft backbones`, and when a model is refused."""

import re
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class FamilyListing:
    """Presents one family.

    Attributes:
        title: Its name for users, with the library that it comes from.
        example: A known name for --model.
        parameters: The example's size without its heads, in millions.
        licence: That of the example's weights.
        good_for: When to choose it.
        resembles: A pattern for the types of model to which it is the nearest.
    """

    title: str
    example: str
    parameters: int
    licence: str
    good_for: str
    resembles: str = ""


def suggest_nearest(model_type: str, listings: Iterable[FamilyListing], default: FamilyListing) -> str:
    """Writes the remedy for a type that no family builds. The longest match wins, and then the first."""

    def likeness(listing: FamilyListing) -> int:
        return max(map(len, re.findall(listing.resembles, model_type.lower())), default=0)

    nearest = max([default, *listings], key=likeness)
    return (
        f"The nearest supported family is {nearest.title}: try --model {nearest.example}. "
        "regraft backbones lists them all."
    )
