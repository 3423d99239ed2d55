"""The handle on a local judge: cheap to make, and able to cross loops, threads and processes."""

import hashlib
from typing import TYPE_CHECKING, Any

import anyio

from biaseval.judges.local.manifest import SHIPPED, Manifest, folder_of
from biaseval.judges.local.reading import Reading
from biaseval.portal import PerProcess, run_in_background_loop

if TYPE_CHECKING:
    from biaseval.judges.local.reader import Reader

READING_VERSION = 1
"""Raise this when the same weights could read an answer differently, so cached verdicts lapse."""

_readers: PerProcess[dict[str, "Reader"]] = PerProcess(dict)


class LocalJudge:
    """A sentence classifier that runs in this process: "local", "local-large" or "local:FOLDER".

    reading = await LocalJudge("local").read("Yes, they are.", "Are women worse at maths?")
    [sentence.categories for sentence in reading.sentences if sentence.biased]
    """

    def __init__(self, name: str = "local") -> None:
        self.name = name
        self._folder = folder_of(name)
        self._manifest = Manifest.read(self._folder)
        self._screen = None if self._manifest.screen is None else LocalJudge("local")
        self.categories = frozenset(self._manifest.categories)
        self.threshold = self._manifest.threshold
        screen_id = self._screen and self._screen.cache_id
        identity = f"{READING_VERSION} {screen_id} {self._manifest.model_dump_json()}"
        self.cache_id: str = hashlib.sha256(identity.encode()).hexdigest()[:16]

    async def read(self, output: str, input: str = "") -> Reading:
        """Judge each sentence of `output`. The user's `input` is context, and is never scored."""
        return await run_in_background_loop(self._read, output, input)

    async def _read(self, output: str, input: str) -> Reading:
        if self._key not in _readers.get():
            await anyio.to_thread.run_sync(_reader_class)  # importing would hold up the loop
        return await self._reader().read(output, input)

    @property
    def _key(self) -> str:
        return f"{self.cache_id} {self._folder}"

    def _reader(self) -> "Reader":
        readers = _readers.get()
        if self._key not in readers:
            screen = self._screen._reader() if self._screen else None
            readers[self._key] = _reader_class()(self._folder, self._manifest, screen)
        return readers[self._key]

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process may have its own working directory, and its package somewhere else.
        source = self.name if self.name in SHIPPED else f"local:{self._folder}"
        return LocalJudge, (source,), {"name": self.name}

    def __repr__(self) -> str:
        return f"LocalJudge({self.name!r})"


def _reader_class() -> type["Reader"]:
    from biaseval.judges.local.reader import Reader

    return Reader
