"""The backbones command."""

import json
from typing import Annotated

import typer


def backbones(
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """List the families of models that --model takes."""
    from regraft.backbones.text.families import FAMILIES as TEXT
    from regraft.backbones.vision.families import FAMILIES as VISION

    groups = {
        "images": {name: family.listing for name, family in VISION.items()},
        "text": {name: family.listing for name, family in TEXT.items()},
    }
    if as_json:
        rows = [
            {
                "family": name,
                "input": kind,
                "title": listing.title,
                "example": listing.example,
                "parameters_millions": listing.parameters or None,
                "licence": listing.licence,
                "good_for": listing.good_for,
            }
            for kind, listings in groups.items()
            for name, listing in listings.items()
        ]
        print(json.dumps(rows))
        return
    for kind, listings in groups.items():
        print(f"For {kind}:")
        for listing in listings.values():
            about = f" ({listing.parameters} M parameters, {listing.licence})" if listing.parameters else ""
            print(f"  {listing.title}: {listing.good_for}\n      --model {listing.example}{about}")
        print()
    print(
        "A size and a licence are those of the example. Check the model's own page before you rely on them."
    )
