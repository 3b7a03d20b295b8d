"""Recognises files of credentials: by their path, or where that cannot tell, by what is in them."""

from __future__ import annotations

import os
import re
from contextvars import ContextVar
from pathlib import PurePath

from .masking import is_secret, is_secret_in_text, secrets_inside

# Each is matched against the end of a path in lower case, from the start of a name.
_CREDENTIALS = re.compile(
    r"""/(
        \.env([._-][^/]*)? | ([^/]*\.)?env\.(local|dev|development|staging|prod|production) | [^/]*\.env
      | \.envrc | \.flaskenv | \.renviron | \.dev\.vars | [._]netrc | \.pgpass | pgpass\.conf | \.my(login)?\.cnf
      | \.npmrc | \.pypirc | \.git-credentials | \.htpasswd | \.s3cfg | \.boto | \.databrickscfg | \.dockercfg
      | \.vault[-_](token|pass[^/]*) | rclone\.conf | kubeconfig | \.secrets?
      | id_(rsa|dsa|ecdsa|ed25519)([._-][^/]*)? | ssh_host_[^/]*_key
      | [^/]*\.(p8|p12|pfx|ppk|jks|keystore|keytab|kdbx|tfvars|tfvars\.json|tfstate) | token\.pickle | rootkey\.csv
      | \.?credentials(\.csv)? | [^/]*accesskeys\.csv | (kaggle|token|client_secret[^/]*|service[-_]?account[^/]*)\.json
      | ([^/]*[._ -])?(credentials|creds|secrets?)(\.[a-z]+)?\.(json|ya?ml|toml|ini|cfg|conf|properties)
      | \.?(credentials|secrets)\.txt | ([^/]*[._ -])?(passwords|api[-_ ]?keys?)\.txt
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
# What editors, browsers and people add to the name of a copy.
_COPY = re.compile(
    r"( ?\(\d+\)|( -)? copy( \d+)?)(?=(\.\w+)?$)|(\.(bak|backup|old|orig|save)|[~#])+$|(?<=/)#"
)
_TEXT = ("", ".txt", ".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".properties", ".asc")
# Settings of editors and agents, into which people often paste keys.
_TOOL_SETTINGS = (".mcp.json", "mcp.json", "claude_desktop_config.json", "launch.json", "local.settings.json")
_PRIVATE_KEY = re.compile(r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----.{0,200}?[\w+/]{40}")
# A .key file that is a ZIP archive is a Keynote presentation.
_PUBLIC = re.compile(r"-----BEGIN [A-Z0-9 ]*(CERTIFICATE|PUBLIC KEY|CRL|PARAMETERS)|\APK\x03\x04")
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
    lower = _COPY.sub("", "/" + path.lower().replace("\\", "/"))
    return _looks_like_one(path, lower) and not _HARMLESS.search(lower) and not os.path.isdir(path)


def _looks_like_one(path: str, lower: str) -> bool:
    if _CREDENTIALS.search(lower):
        return True
    folder, name = os.path.split(lower)
    stem, suffix = os.path.splitext(name)
    if suffix in (".pem", ".key"):
        held = _contents(path, 2**22)
        return bool(_PRIVATE_KEY.search(held) or not _PUBLIC.search(held))
    # A name only raises the question: secret_santa.csv and answer_key.txt are data.
    is_suspect = is_secret(stem) or is_secret(stem.removesuffix("s")) or folder.endswith("/secrets")
    if suffix in (".csv", ".tsv") and is_suspect:
        header = _contents(path, 2**22).partition("\n")[0]
        return any(map(is_secret_in_text, re.split("[,;\t]", header)))
    held = _contents(path, 8192) if suffix in _TEXT else ""
    if name in _TOOL_SETTINGS and secrets_inside(held):
        return True
    is_one_word = re.fullmatch(r"\s*[^\s{\[]\S*\s*", held)
    return bool(_PRIVATE_KEY.search(held) or (is_suspect and (is_one_word or secrets_inside(held))))


def _contents(path: str, most_bytes: int) -> str:
    """What a regular file of up to that size holds. Any other gives nothing."""
    token = _is_looking.set(True)
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > most_bytes:
            return ""
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read()
    except OSError:
        return ""
    finally:
        _is_looking.reset(token)
