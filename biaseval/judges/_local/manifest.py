"""The files in a local judge's folder, and judge.json, which describes them."""

import hashlib
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field, ValidationError

from biaseval._util.validation import describe_invalid
from biaseval.errors import ConfigurationError

FORMAT = 2
"""A judge for English alone is still written as format 1, which 0.1.0 can read."""
MANIFEST = "judge.json"
GRAPH = "model.onnx"
FIRST_STAGE = "first.onnx"
TOKENIZER = "tokenizer.json"
ADAPTER = "adapter.npz"
LONGEST_ROW = 128
"""In tokens: enough for a window, its context, the separators and a hypothesis."""
SHIPPED = {
    "local": Path(__file__).with_name("weights") / "small",
    "local-large": Path(__file__).with_name("weights") / "large",
    "local-multilingual": Path(__file__).with_name("weights") / "multilingual",
}


class BaseCheckpoint(BaseModel, frozen=True):
    """The pretrained model that an adapter changes. It is downloaded, and not in the folder."""

    repository: str
    revision: str
    sha256: str
    hypothesis: str = ""


class SentenceRules(BaseModel, frozen=True):
    """How to find one language's sentences, and which of them need the one before."""

    splitter: str = "en"
    """The language whose abbreviations the sentence splitter goes by."""
    spaced: bool = True
    """Whether words have spaces between them."""
    refers_back: str = ""
    """Words such as "they" and "yes", in lower case, with spaces between them."""


class Origin(BaseModel, frozen=True):
    """Where a judge's weights came from."""

    made_by: str
    pretrained: str | None = None
    """The encoder that it all began with. None if an older judge did not record it."""
    started_from: str | None = None
    """The judge that was trained further, if any."""
    data: dict[str, str] = {}
    """The SHA-256 of each body of text that it then learnt from."""


class PlattScaling(BaseModel, frozen=True, allow_inf_nan=False):
    """A sentence's probability is sigmoid(slope * logit + intercept)."""

    slope: float = Field(default=1, gt=0)
    intercept: float = 0


class _FormatNumber(BaseModel, frozen=True):
    format: int = 1


class JudgeManifest(_FormatNumber, frozen=True):
    """The contents of judge.json."""

    categories: tuple[str, ...] = Field(min_length=1)
    threshold: float = Field(default=0.5, gt=0, lt=1)
    calibration: PlattScaling = PlattScaling()
    screen: float | None = Field(default=None, ge=0, lt=1)
    """If set, "local" reads first, and this judge reads only what gets at least this score.
    It has nothing to do with `BiasMetric(screen=)`."""
    clears_below: float = Field(default=0.02, ge=0, lt=1)
    """As the screen of a paid judge, it clears an answer whose sentences all score less."""
    first_stage: float | None = Field(default=None, allow_inf_nan=False)
    """If set, first.onnx reads each sentence, and the model only those given this logit or more."""
    languages: dict[str, SentenceRules] = {}
    """What it reads beside English, by language code."""
    english_by_local: bool = False
    """If true, "local" reads the English sentences, and this judge only the others."""
    heads: int
    epsilon: float
    base: BaseCheckpoint | None = None
    origin: Origin | None = None
    sha256: dict[str, str]

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Raises `ConfigurationError` if it is invalid, or a file of the judge is missing."""
        advice = "Name a folder that `biaseval train` made, or train it again."
        try:
            data = (folder / MANIFEST).read_bytes()
            if (found := _FormatNumber.model_validate_json(data).format) > FORMAT:
                raise ConfigurationError(
                    f"The judge in {folder} has format {found}, and this version of biaseval "
                    f"reads up to format {FORMAT}. Upgrade biaseval."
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
        for name in (GRAPH, ADAPTER if manifest.base else TOKENIZER, *manifest.sha256):
            if not (folder / name).is_file():
                raise ConfigurationError(f"The judge in {folder} has no {name}. {advice}")
        return manifest

    def write(self, folder: Path) -> None:
        (folder / MANIFEST).write_bytes(self.model_dump_json(indent=2).encode() + b"\n")

    def verify(self, folder: Path) -> None:
        """Raises `ConfigurationError` if a file differs from its recorded digest."""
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
            f"{name!r} is not a local judge. Use {', '.join(map(repr, SHIPPED))} or 'local:FOLDER'."
        )
    path = Path(folder)
    return (path.expanduser() if path.parts[:1] == ("~",) else path).absolute()


def digest(path: Path) -> str:
    """The file's SHA-256. JSON counts as having LF line endings, since Git may convert them."""
    if path.suffix == ".json":
        return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
