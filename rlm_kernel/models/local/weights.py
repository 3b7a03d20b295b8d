"""Fetches the weights that a name stands for into the Hugging Face cache."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import NamedTuple

from ...errors import SetupError, require
from ...support.drafts import replacing
from ...support.text import head

hub = require("huggingface_hub", "local")
hub_errors, hub_constants = (require(f"huggingface_hub.{name}", "local") for name in ("errors", "constants"))

SMOL_1700M, SMOL_360M, SMOL_135M = (f"HuggingFaceTB/SmolLM2-{n}-Instruct" for n in ("1.7B", "360M", "135M"))
# The repositories whose safetensors we convert, at the revisions that the manual's figures are for.
_CONVERTIBLE = {
    SMOL_1700M: "31b70e2e869a7173562077fd711b654946d38674",
    SMOL_360M: "a10cc1512eabd3dde888204e902eca88bddb4951",
    SMOL_135M: "12fd25f77366fa6b3b4b768ec3050bf629380bac",
}
_HUB_NAME = re.compile(r"(\w[\w.-]*/(?![^/]*\.gguf$)[\w.-]+)(?:/(.+\.gguf))?")
_NOT_A_WHOLE_MODEL = re.compile(r"mmproj|-\d{5}-of-\d{5}")
_FORMS = "Write local/OWNER/REPO, local/OWNER/REPO/FILE.gguf or local/PATH.gguf."


class Weights(NamedTuple):
    """The model `local/{name}` is these weights."""

    name: str
    path: Path


def fetch(name: str) -> Weights:
    """The weights for what follows `local/`, downloaded if they are not cached."""
    path = Path(name).expanduser()
    if path.is_file():
        return Weights(str(path.absolute()), path.absolute())
    if not (parts := _HUB_NAME.fullmatch(name)):
        raise SetupError(f"local/{name} is neither a file nor a hub repository. {_FORMS}", "unknown_model")
    try:
        if name in _CONVERTIBLE:
            return Weights(name, _convert(name))
        file = name if parts[2] else f"{name}/{_pick(name)}"
        return Weights(file, _download(file))
    except SetupError:
        raise
    except Exception as error:  # The hub's HTTP client, whose errors these are, differs between its versions.
        raise SetupError(
            f"Cannot fetch local/{name} from the Hugging Face hub ({cause(error)}): "
            "check the name and the network, or give the path of a GGUF file as local/PATH.gguf.",
            "unknown_model",
        ) from error


def is_cached(name: str) -> bool:
    """Whether `fetch` has nothing to download. `name` is that of a file on the hub, or of a model that we convert."""
    return _converted(name).exists() if name in _CONVERTIBLE else bool(_cached(name))


def download_size(name: str) -> str:
    """How much `fetch` would download, for a name as `is_cached` takes. Raises what the hub's client does."""
    return in_words(hub.get_hf_file_metadata(hub.hf_hub_url(**_source(name))).size)


def _source(name: str) -> dict[str, str]:
    """The file, as the arguments of the hub's functions."""
    if name in _CONVERTIBLE:
        return {"repo_id": name, "filename": "model.safetensors", "revision": _CONVERTIBLE[name]}
    owner, repo, file = name.split("/", 2)
    return {"repo_id": f"{owner}/{repo}", "filename": file}


def _pick(repo: str) -> str:
    """The repository's one model, or its 4-bit one. A cached file comes first, so that this works offline."""
    snapshots = Path(hub_constants.HF_HUB_CACHE, f"models--{repo.replace('/', '--')}", "snapshots")
    cached = {path.name for path in snapshots.glob("*/*.gguf")}
    files = [
        file
        for file in sorted(cached or hub.list_repo_files(repo))
        if file.endswith(".gguf") and not _NOT_A_WHOLE_MODEL.search(file)
    ]
    usual = [file for file in files if "q4_k_m" in file.lower()]
    if usual or len(files) == 1:
        return str((usual or files)[0])
    advice = (
        f"Name one as local/{repo}/FILE: {head(', '.join(files), 400)}"
        if files
        else "Name a repository that has one; theirs usually end in -GGUF."
    )
    raise SetupError(f"{repo} has {len(files) or 'no'} single-file GGUF models. {advice}", "unknown_model")


def _cached(name: str) -> Path | None:
    found = hub.try_to_load_from_cache(**_source(name))
    return Path(found) if isinstance(found, str) else None


def _download(name: str) -> Path:
    if cached := _cached(name):
        return cached
    size = download_size(name)
    print(f"Downloading {name} ({size}) to {hub_constants.HF_HUB_CACHE}, once.", file=sys.stderr)
    return Path(hub.hf_hub_download(**_source(name)))


def _converted(repo: str) -> Path:
    return Path(hub.cached_assets_path("rlm-kernel", repo, _CONVERTIBLE[repo]), "Q8_0.gguf")


def _convert(repo: str) -> Path:
    if not (target := _converted(repo)).exists():
        from .convert import convert

        source = _download(repo).parent
        for file in ("config.json", "tokenizer.json", "tokenizer_config.json"):
            hub.hf_hub_download(repo, file, revision=_CONVERTIBLE[repo])
        print("Converting it for llama.cpp, once.", file=sys.stderr)
        with replacing(target) as draft:
            convert(source, draft)
    return target


def in_words(count: int) -> str:
    return f"{count / 1e9:.3g} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def is_refusal(error: Exception) -> bool:
    """Whether the hub answered, so that it may yet serve something else."""
    return isinstance(error, hub_errors.HfHubHTTPError)


def cause(error: Exception) -> str:
    if isinstance(error, hub_errors.HfHubHTTPError):
        return f"HTTP {error.response.status_code}"
    if isinstance(error, hub_errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set"
    return head(" ".join(str(error).split()), 150) or type(error).__name__
