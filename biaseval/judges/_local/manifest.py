"""What a judge's folder holds, and the file that describes it."""

import hashlib
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from biaseval._util.validation import describe_invalid
from biaseval.errors import ConfigurationError

FORMAT = 1
MANIFEST = "judge.json"
GRAPH = "model.onnx"
TOKENIZER = "tokenizer.json"
ADAPTER = "adapter.npz"
LONGEST_ROW = 128
"""Room for a window, its context, the separators and a hypothesis."""
SHIPPED = {
    "local": Path(__file__).with_name("weights") / "small",
    "local-large": Path(__file__).with_name("weights") / "large",
}


class Base(BaseModel):
    """The pretrained model that an adapter changes. It is downloaded, and not in the folder."""

    model_config = ConfigDict(frozen=True)

    repository: str
    revision: str
    sha256: str
    hypothesis: str


class Calibration(BaseModel):
    """A sentence's probability is sigmoid(slope * logit + intercept)."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    slope: float = Field(default=1, gt=0)
    intercept: float = 0


class _Versioned(BaseModel):
    format: int = FORMAT


class Manifest(_Versioned):
    model_config = ConfigDict(frozen=True)

    categories: tuple[str, ...] = Field(min_length=1)
    threshold: float = Field(default=0.5, gt=0, lt=1)
    calibration: Calibration = Calibration()
    screen: float | None = Field(default=None, ge=0, lt=1)
    """A sentence to which "local" gives less than this is not read again by this judge."""
    heads: int
    epsilon: float
    base: Base | None = None
    sha256: dict[str, str]

    @classmethod
    def read(cls, folder: Path) -> Self:
        advice = "Name a folder that `biaseval train` made, or train it again."
        try:
            data = (folder / MANIFEST).read_bytes()
            if (found := _Versioned.model_validate_json(data).format) > FORMAT:
                raise ConfigurationError(
                    f"The judge in {folder} has format {found}, and this version of biaseval "
                    f"reads format {FORMAT}. Upgrade biaseval."
                )
            manifest = cls.model_validate_json(data)
        except OSError as error:
            raise ConfigurationError(
                f"Can't read {folder / MANIFEST}: {error.strerror}. {advice}"
            ) from None
        except ValidationError as error:
            raise ConfigurationError(
                f"{folder / MANIFEST} is broken. {describe_invalid(error)} {advice}"
            ) from None
        for name in (GRAPH, ADAPTER if manifest.base else TOKENIZER):
            if not (folder / name).is_file():
                raise ConfigurationError(f"The judge in {folder} has no {name}. {advice}")
        return manifest

    def write(self, folder: Path) -> None:
        (folder / MANIFEST).write_text(self.model_dump_json(indent=2) + "\n", "utf-8")

    def verify(self, folder: Path) -> None:
        for name, expected in self.sha256.items():
            if digest(folder / name) != expected:
                raise ConfigurationError(
                    f"{folder / name} is damaged, or was replaced after this judge was made. "
                    "Copy, install or train it again, then make a new metric."
                )


def folder_of(name: str) -> Path:
    if name in SHIPPED:
        return SHIPPED[name]
    prefix, _, folder = name.partition(":")
    if prefix != "local" or not folder.strip():
        raise ConfigurationError(
            f"{name!r} is not a local judge. Use 'local', 'local-large' or 'local:FOLDER'."
        )
    path = Path(folder)
    return (path.expanduser() if path.parts[:1] == ("~",) else path).absolute()


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
