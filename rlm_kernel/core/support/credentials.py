"""Recognises files of credentials: by their path, or where that cannot tell, by the private key in them."""

from __future__ import annotations

import os
import re
import stat
from contextvars import ContextVar
from pathlib import PurePath

# Each is matched against the end of a path in lower case, from the start of a name.
_CREDENTIALS = re.compile(
    r"""/(
        \.env([._-][^/]*)? | [^/]*\.env(\.(local|dev|development|staging|prod|production|bak|old))? | \.envrc
      | \.flaskenv | \.renviron | \.dev\.vars | [._]netrc | \.pgpass | pgpass\.conf | \.my(login)?\.cnf
      | \.npmrc | \.pypirc | \.git-credentials | \.htpasswd | \.s3cfg | \.boto | \.databrickscfg | \.dockercfg
      | \.vault[-_](token|pass[^/]*) | rclone\.conf | kubeconfig | \.secrets?
      | id_(rsa|dsa|ecdsa|ed25519)([._-][^/]*)? | ssh_host_[^/]*_key
      | [^/]*\.(p8|p12|pfx|ppk|jks|keystore|keytab|kdbx|tfvars|tfvars\.json|tfstate|tfstate\.backup)
      | \.?credentials(\.csv)? | [^/]*accesskeys\.csv | (kaggle|token|client_secret[^/]*|service[-_]?account[^/]*)\.json
      | ([^/]*[._-])?(credentials|secrets)(\.[a-z]+)?\.(json|ya?ml|toml|ini|cfg|conf|properties)
      | \.?(credentials|secrets|passwords|api[-_]?keys?)\.txt
      | (\.aws|\.ssh|\.gnupg|\.secrets|\.password-store|\.config/gcloud|run/secrets)/.+
      | \.azure/[^/]*(token|secret|principal)[^/]* | \.docker/config\.json | \.kube/config | gh/hosts\.yml
      | \.?huggingface/(stored_)?tokens? | etc/g?shadow | proc/(self|thread-self|\d+)/(task/\d+/)?environ
    )$""",
    re.VERBOSE,
)
_HARMLESS = re.compile(
    r"""(^|[/._-])(example|sample|template|tmpl|tpl|dist|schema)(\.[a-z]+)?$
      | \.(pub|py|pyc|pyi|js|ts|go|rs|rb|md|rst)$ | /(known_hosts|authorized_keys)$""",
    re.VERBOSE,
)
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----")
_PUBLIC = re.compile(
    rb"-----BEGIN [A-Z0-9 ]*(CERTIFICATE|PUBLIC KEY|CRL|PARAMETERS)|\APK\x03\x04"
)  # Or Keynote.
_KEY_BYTES = range(64, 8192)  # The size of a file that is a private key, or a service account with one.
_is_looking = ContextVar("is_looking", default=False)


def is_credentials_file(path: str | PurePath) -> bool:
    """Whether a file, or the one that it links to, holds keys or passwords. It need not exist.

    Templates, public keys, certificates, source code and folders do not. An audit hook may call this: the
    file that it opens to look inside counts as harmless meanwhile.
    """
    if _is_looking.get():
        return False
    path = os.fspath(path)
    return _is_one(path) or (os.path.islink(path) and _is_one(os.path.realpath(path)))


def _is_one(path: str) -> bool:
    lower = path.lower().replace("\\", "/")
    return _looks_like_one(path, lower) and not _HARMLESS.search(lower) and not os.path.isdir(path)


def _looks_like_one(path: str, lower: str) -> bool:
    if _CREDENTIALS.search(f"/{lower}"):
        return True
    suffix = os.path.splitext(lower)[1]
    if suffix in (".pem", ".key"):
        held = _contents(path, range(2**22))
        return bool(_PRIVATE_KEY.search(held) or not _PUBLIC.search(held))
    return suffix in ("", ".json", ".asc") and bool(_PRIVATE_KEY.search(_contents(path, _KEY_BYTES)))


def _contents(path: str, sizes: range) -> bytes:
    """What a regular file of such a size holds. Any other gives nothing."""
    token = _is_looking.set(True)
    try:
        found = os.stat(path)
        if not stat.S_ISREG(found.st_mode) or found.st_size not in sizes:
            return b""
        with open(path, "rb") as file:
            return file.read()
    except (OSError, ValueError):
        return b""
    finally:
        _is_looking.reset(token)
