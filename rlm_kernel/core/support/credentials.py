"""Recognises files of credentials by their path."""

from __future__ import annotations

from fnmatch import fnmatchcase
from pathlib import PurePath

_FILES = (".env", ".env.*", "*.env", ".netrc", ".pgpass", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519")
_FOLDERS = frozenset({".aws", ".ssh", ".gnupg"})


def is_credentials_file(path: str | PurePath) -> bool:
    *folders, name = PurePath(str(path).lower()).parts or ("",)
    return any(fnmatchcase(name, pattern) for pattern in _FILES) or not _FOLDERS.isdisjoint(folders)
