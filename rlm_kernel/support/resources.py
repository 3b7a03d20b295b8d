"""Finds the folders that lie inside the package in a wheel, and beside it in a checkout."""

from pathlib import Path
from typing import Literal


def resource_folder(name: Literal["widgets", "notebooks", "logos"]) -> Path:
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parent / name
