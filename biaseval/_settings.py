"""Settings. An argument overrides a `BIASEVAL_*` variable, which overrides the project's file."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from biaseval._util.text import decode_config
from biaseval._util.validation import describe_invalid
from biaseval.errors import ConfigurationError

SETTINGS_FILE = "biaseval.toml"


def _lower_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True)

    model: str = Field(default="local", min_length=1)
    eval_mode: Annotated[Literal["llm", "hybrid", "system_one"], BeforeValidator(_lower_case)] = (
        "llm"
    )
    system_one_model: str = Field(default="jev-latest", min_length=1)
    timeout: float = Field(default=120, gt=0, allow_inf_nan=False)
    max_retries: int = Field(default=4, ge=0)
    max_tokens: int = Field(default=4096, ge=1)
    max_concurrency: int = Field(default=256, ge=1)
    context_tokens: int | None = Field(default=None, ge=1024)
    reviews: str | None = Field(default=None, min_length=1)
    screen: str | None = Field(default=None, min_length=1)
    audit: float = Field(default=0.02, ge=0, le=1)


def variable_for(name: str) -> str:
    return f"BIASEVAL_{name.upper()}"


def load_settings(**arguments: object) -> Settings:
    """The settings that apply here. An argument that is None counts as not given."""
    return Settings(**{name: value for name, (value, _) in _resolve(arguments).items()})


def source_of(name: str) -> str | None:
    """The variable or file that sets `name`, or None if it has its default."""
    _, source = _resolve({}).get(name, (None, None))
    return source


def find_settings_file() -> tuple[Path, Mapping[str, Any]] | None:
    """The nearest `biaseval.toml`, or `pyproject.toml` with `[tool.biaseval]`, and its values."""
    try:
        here = Path.cwd()
    except FileNotFoundError:
        return None
    for folder in (here, *here.parents):
        if (path := folder / SETTINGS_FILE).is_file():
            return path, read_toml(path)
        path = folder / "pyproject.toml"
        if path.is_file() and (table := read_toml(path, only_with="biaseval").get("tool", {})):
            values = table.get("biaseval")
            if isinstance(values, dict):
                return path, values
    return None


def read_toml(path: Path, what: str = "settings", only_with: str = "") -> dict[str, Any]:
    """Raises `ConfigurationError`, which says that `what` can't be read."""
    try:
        text = decode_config(path.read_bytes())
        return tomllib.loads(text) if only_with in text else {}
    except (OSError, ValueError, RecursionError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigurationError(f"Can't read the {what} in {path}: {cause}") from None


def _with_absolute_path(name: str, value: object, settings_file: Path) -> object:
    """Resolve a path against the file that names it, wherever the command runs."""
    if name == "reviews" and isinstance(value, str) and value.strip():
        return str(settings_file.parent / value.strip())
    if isinstance(value, str) and value.startswith("local:") and value[6:7] not in ("", "~"):
        return f"local:{settings_file.parent / value.removeprefix('local:')}"
    return value


def _resolve(arguments: Mapping[str, object]) -> dict[str, tuple[Any, str]]:
    chosen: dict[str, tuple[Any, str]] = {}
    if found := find_settings_file():
        path, values = found
        chosen |= {
            name: (_with_absolute_path(name, value, path), str(path))
            for name, value in values.items()
        }
    for name in Settings.model_fields:
        if value := os.environ.get(variable_for(name), "").strip():
            chosen[name] = (value, f"the variable {variable_for(name)}")
        if arguments.get(name) is not None:
            chosen[name] = (arguments[name], f"the argument {name}")
    for name, (setting, source) in chosen.items():
        try:
            Settings.model_validate({name: setting})
        except ValidationError as error:
            problem = describe_invalid(error, Settings.model_fields)
            raise ConfigurationError(f"Bad setting in {source}. {problem}") from None
    return chosen
