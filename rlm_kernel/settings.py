"""The settings: their defaults, where they come from, and what a child may change."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_type_hints

from .errors import ConfigError, suggestion
from .inputs import files
from .models.model import Model
from .models.spending import Spending
from .support import masking

Action = Literal["overwrite", "network", "shell", "secrets"]


def _setting(default: Any, text: str, least: float | None = None) -> Any:
    return field(default=default, metadata={"help": text, "least": least})


@dataclass(frozen=True)
class Settings:
    model: Any = _setting(None, "Model of root and child runs: a litellm name, endpoint/NAME or local.")
    sub_model: Any = _setting(None, "Model of llm, llm_batch and llm_map; by default the same.")
    api_base: str | None = _setting(None, "Address of the model's server.")
    api_key: str | None = _setting(None, "Key for the model.")
    api_key_file: Path | None = _setting(Path("/etc/rlm/api-key"), "File with an OpenRouter key.")
    model_options: dict[str, Any] | None = _setting(
        None, "JSON passed to the provider: reasoning_effort and so on."
    )
    sub_api_base: str | None = _setting(None, "As api_base, for the sub-model alone.")
    sub_api_key: str | None = _setting(None, "As api_key, for the sub-model alone.")
    sub_model_options: dict[str, Any] | None = _setting(None, "As model_options, for the sub-model alone.")
    sub_price: tuple[float, float] | None = _setting(None, "As price, for the sub-model alone.", 0)
    sub_context_window: int | None = _setting(None, "As context_window, for the sub-model alone.", 256)
    instructions: Any = _setting(None, "Text, or a Markdown file, added to this run's prompt.")
    max_iterations: int = _setting(15, "Replies of the model in one run.", 1)
    max_depth: int = _setting(3, "Depth at which a child is one plain call.", 0)
    max_tokens: int = _setting(16384, "Tokens in one reply of a run.", 1)
    sub_max_tokens: int = _setting(4096, "Tokens in one reply to a sub-call.", 1)
    context_window: int | None = _setting(None, "Window in tokens of a model that has none listed.", 256)
    max_calls: int | None = _setting(1000, "Calls in the whole tree, but for the root's own.", 0)
    max_total_tokens: int | None = _setting(None, "Tokens in the whole tree.", 0)
    max_cost: float | None = _setting(5.0, "USD for the whole tree.", 0)
    confirm_cost: float | None = _setting(None, "USD above which a batch waits for your consent.", 0)
    max_seconds: float | None = _setting(None, "Seconds for the whole tree.", 0)
    price: tuple[float, float] | None = _setting(None, "USD per million input and output tokens, as 3,15.", 0)
    concurrency: int = _setting(32, "Requests in flight.", 1)
    max_children: int = _setting(4, "Child kernels at work on each depth.", 1)
    call_timeout: float = _setting(240.0, "Seconds that a request may stay silent.", 0.001)
    retries: int = _setting(3, "Further attempts after a passing fault.", 0)
    max_wait: float | None = _setting(120.0, "Seconds for which a rate limit or an outage is waited out.", 0)
    cell_timeout: float | None = _setting(300.0, "Seconds for one block, waits on models apart.", 0.001)
    max_output_chars: int = _setting(20000, "Characters of one block's output that the model sees.", 10)
    step: bool = _setting(False, "Wait for the user before each block.")
    quiet: bool = _setting(False, "Show no widget or progress.")
    trace_dir: Path | None = _setting(Path(".rlm"), "Folder for traces; none writes nothing.")
    trace_data: bool = _setting(True, "Keep the text of contexts, records and prompts in traces.")
    cache: bool = _setting(True, "Reuse the answers that were paid for before.")
    repeat: int = _setting(1, "Which independent set of answers to ask for; each is stored apart.", 1)
    labels_dir: Path | None = _setting(Path("rlm-labels"), "Folder for people's labels; none keeps none.")
    coder: str | None = _setting(None, "Whose labels yours are; by default your login name.")
    allow: tuple[Action, ...] = _setting(
        (), "What model code may do without asking: overwrite, network, shell, secrets, or all."
    )
    sandbox: bool = _setting(False, "Run model code under bubblewrap.")
    sandbox_memory: int = _setting(4096, "Megabytes of address space for each sandboxed process.", 512)
    kernel: str | None = _setting(None, "Kernelspec in which model code runs.")
    given: Mapping[str, Any] = field(default_factory=dict, repr=False)  # All that is not a default.
    keywords: Mapping[str, Any] = field(default_factory=dict, repr=False)  # Those of them from the call.
    traced: bool = False  # Whether some came from a trace, which is not to be trusted with a key.
    spending: Spending | None = None  # What counts against the limits already, if they are shared.

    @property
    def elsewhere(self) -> bool:
        """Whether all model code runs in other kernels."""
        return bool(self.sandbox or self.kernel)

    @property
    def labels_folder(self) -> Path | None:
        """`labels_dir`. By default it lies beside a `.rlm`, which people delete, and in any other `trace_dir`."""
        if "labels_dir" in self.given:
            return self.labels_dir
        if self.trace_dir is None:
            return None
        return (
            self.trace_dir.with_name("rlm-labels")
            if self.trace_dir.name == ".rlm"
            else self.trace_dir / "labels"
        )

    def for_sub_model(self) -> Settings:
        """These settings, with the sub-model's own in the place of the model's."""
        own = {name: getattr(self, f"sub_{name}") for name in OF_A_MODEL}
        return replace(self, **{name: value for name, value in own.items() if value is not None})

    def shown(self) -> dict[str, Any]:
        masked = {name: masking.mask_json(getattr(self, name)) for name in HELP}
        return masked | {name: getattr(self, name) and masking.MASK for name in _KEYS}

    def stored(self) -> dict[str, Any]:
        """What a later resume or fork should inherit, as JSON."""
        kept = {name: value for name, value in self.given.items() if name not in _NOT_STORED}
        kept = {name: value for name, value in kept.items() if not isinstance(value, Model)}
        stored: dict[str, Any] = json.loads(json.dumps(kept, default=str))
        return stored


HELP: dict[str, str] = {each.name: each.metadata["help"] for each in fields(Settings) if each.metadata}
FLAGS = frozenset(each.name for each in fields(Settings) if each.type == "bool" and each.metadata)
_LEAST = {each.name: each.metadata.get("least") for each in fields(Settings)}
OF_A_MODEL = ("api_base", "api_key", "price", "context_window", "model_options")
OF_THE_SUB_MODEL = tuple(f"sub_{name}" for name in OF_A_MODEL)
_KEYS = ("api_key", "sub_api_key")
_NOT_STORED = frozenset(
    {*_KEYS, "api_key_file", "trace_dir", "labels_dir", "coder", "cache", "step", "quiet", "allow"}
)
CHILD_MAY_LOWER = (
    "max_iterations",
    "max_depth",
    "max_tokens",
    "sub_max_tokens",
    "cell_timeout",
    "max_output_chars",
)
LIMITS = ("max_calls", "max_total_tokens", "max_cost", "max_seconds")


class ExportedCall(NamedTuple):
    """One call of an exported function. `combine` joins its module's settings to the user's."""

    combine: Callable[[dict[str, Any]], dict[str, Any]]
    spending: Spending
    is_command: bool
    checked_with: str | None = None  # The sub-model of its run.


exported_call: ContextVar[ExportedCall | None] = ContextVar("rlm_exported_call", default=None)
_configured: dict[str, Any] = {}


@cache
def _adapter(name: str) -> Any:
    from pydantic import ConfigDict, TypeAdapter

    return TypeAdapter(get_type_hints(Settings)[name], config=ConfigDict(allow_inf_nan=False))


def _without_sub(name: str) -> str:
    return name.removeprefix("sub_")


def _from_text(name: str, text: str) -> Any:
    """A flag or an environment variable as the value that it spells."""
    if name == "allow":
        words = text.strip("[] ").replace(",", " ").split()
        return get_args(Action) if words == ["all"] else [word for word in words if word != "none"]
    if name != "instructions" and text.strip().lower() in ("none", ""):
        return None
    if _without_sub(name) == "price":
        return text.strip("()[] ").split(",")
    return json.loads(text) if _without_sub(name) == "model_options" else text


def _parse(name: str, value: Any) -> Any:
    value = _from_text(name, value) if isinstance(value, str) else value
    if name in ("model", "sub_model") and not (value is None or isinstance(value, str | Model)):
        raise ValueError("it takes a model's name or a Scripted")
    if isinstance(value, bool) and name not in FLAGS:
        raise ValueError("it is not a switch")
    value = _adapter(name).validate_python(value)
    least = _LEAST[name]
    if (
        value is not None
        and least is not None
        and min(value if _without_sub(name) == "price" else [value]) < least
    ):
        raise ValueError(f"the least is {least}")
    if _without_sub(name) == "api_base" and value and not value.startswith(("http://", "https://")):
        raise ValueError("it must start with http:// or https://")
    if name in _KEYS and value and not (value := value.strip()).isprintable():
        raise ValueError("it holds a line break or a control character")
    return _instructions(value) if name == "instructions" else value


def _instructions(value: Any) -> str | None:
    if isinstance(value, list | tuple):
        return "\n\n".join(filter(None, map(_instructions, value)))
    is_markdown_name = isinstance(value, str) and value.endswith(".md")
    if is_markdown_name and (value.split() == [value] or os.path.isfile(value)):
        value = Path(value)
    text = files.read(value) if isinstance(value, Path) else value
    if text is not None and not isinstance(text, str):
        raise ValueError("it takes text, a text file, or a list of those")
    return text


def validate(given: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    checked = {}
    for name, value in given.items():
        if name not in HELP:
            raise ConfigError(f"There is no setting named {name!r}.{suggestion(name, HELP)}")
        try:
            checked[name] = _parse(name, value)
        except ValueError as error:
            reason = error.errors()[0]["msg"] if hasattr(error, "errors") else error
            shown = "" if _without_sub(name) in ("api_key", "api_base", "model_options") else f" {value!r}"
            source = prefix + name.upper() if prefix else name
            raise ConfigError(f"Bad value{shown} for {source}: {reason}.") from None
    return checked


def _environment() -> dict[str, Any]:
    found = {name[4:].lower(): text for name, text in os.environ.items() if name.startswith("RLM_") and text}
    for name in found.keys() - HELP.keys():
        # Other programs use this prefix too, so only a near miss counts as a mistake.
        if hint := suggestion(f"RLM_{name.upper()}", (f"RLM_{known.upper()}" for known in HELP), cutoff=0.88):
            raise ConfigError(f"RLM_{name.upper()} in the environment is not a setting.{hint}")
    return validate({name: text for name, text in found.items() if name in HELP}, prefix="RLM_")


def _overlay(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    """Two layers of settings as one, in which `above` wins.

    What was set for one sub-model is not used for one that is reached another way, or for the model. Nor does
    the key that was set with one model go to another provider's server.
    """
    merged = below | above
    keys = ["api_key"] if below.get("sub_model") or below.get("sub_api_base") else _KEYS
    if any(map(below.get, keys)) and _leaves_its_provider(below, merged):
        below = {name: value for name, value in below.items() if name not in keys}
    old, new, model = below.get("sub_model"), above.get("sub_model"), merged.get("model")
    is_replaced = old is not None and "sub_model" in above and new != old
    if is_replaced and (prefix(new) != prefix(old) or new == model):
        below = {name: value for name, value in below.items() if name not in OF_THE_SUB_MODEL}
    return below | above


def _leaves_its_provider(old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Whether both the provider and the server change."""
    models = [old.get("model"), new.get("model")]
    if None in models or prefix(models[0]) == prefix(models[1]):
        return False
    # Not urlsplit, which refuses a stored address whose password is masked.
    hosts = {(each.get("api_base") or "//").split("/")[2] for each in (old, new)}
    if hosts != {""}:
        return len(hosts) > 1
    return _provider(models[0]) != _provider(models[1])


def _provider(model: Any) -> object:
    """Who would get this model's key. Only litellm knows that of a name such as gpt-4o."""
    if not isinstance(model, str) or "/" in model or model == "local":
        return prefix(model)
    from .models.litellm import provider_of

    return provider_of(model)


def prefix(model: str | Model | None) -> object:
    """What two models share when they are reached the same way."""
    return model.partition("/")[0] if isinstance(model, str) else model


def resolve(keywords: Mapping[str, Any]) -> Settings:
    """The settings in force: a keyword beats `configure`, which beats the environment."""
    asked = validate(keywords)
    users, call = _overlay(_environment(), _configured), exported_call.get()
    given = _overlay(call.combine(users) if call else users, asked)
    settings = Settings(**given, given=given, keywords=asked, spending=call.spending if call else None)
    masking.remember_named()
    masking.remember_named(given)
    return settings


def configure(keywords: Mapping[str, Any]) -> Settings:
    merged = _overlay(_configured, validate(keywords))
    _configured.clear()
    _configured.update(merged)
    return resolve({})


def for_child(root: Settings, parent: Settings, depth: int, keywords: Mapping[str, Any]) -> Settings:
    """A child's settings. They come from model code, so nothing here may read a file or raise a limit."""
    asked = dict(keywords)
    instructions = asked.pop("instructions", None)
    asked = validate(asked)
    for name, value in asked.items():
        if name == "model":
            continue
        if name not in CHILD_MAY_LOWER:
            raise ConfigError(
                f"A child cannot set {name}: the whole tree shares it. "
                f"It may set model, instructions, {', '.join(CHILD_MAY_LOWER)}."
            )
        limit = getattr(root if name == "max_iterations" else parent, name)
        if limit is not None and (value is None or value > limit):
            raise ConfigError(f"A child's {name} can be at most {limit}, not {value}.")
    defaults: dict[str, Any] = {
        "max_iterations": min({1: 7, 2: 4}.get(depth, 3), root.max_iterations),
        "model": None,
    }
    own: dict[str, Any] = defaults | asked | {"instructions": instructions and str(instructions)}
    # A child's trace must say what it ran under, the sandbox above all, as it can be replayed by itself.
    given = {**parent.given, **own, "model": own["model"] or root.given.get("model")}
    return replace(
        parent,
        **own,
        given={name: value for name, value in given.items() if value is not None or name not in own},
    )
