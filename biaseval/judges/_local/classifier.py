"""Runs a judge's model: from a sentence and its context to token ids, and from ids to logits."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tokenizers
from numpy.typing import NDArray

from biaseval.errors import BiasEvalError, JudgeError
from biaseval.judges._local import pretrained
from biaseval.judges._local.manifest import FIRST_STAGE, GRAPH, TOKENIZER, JudgeManifest

_WINDOW_TOKENS = 64
_CONTEXT_TOKENS = 40
_CONTEXT_CHARACTERS = 12 * _CONTEXT_TOKENS
_PIECE = re.compile(r".{1,1000}(?: |$)|.{1000}", re.DOTALL)


class TokenRow(NamedTuple):
    """`[CLS] context [SEP] sentence [SEP]`, of which the sentence starts at `ids[start]`."""

    ids: tuple[int, ...]
    start: int


class RowTokenizer:
    """`definition` is the text of a tokenizer.json; `hypothesis` ends each row of an NLI model."""

    def __init__(self, definition: str, hypothesis: str = "") -> None:
        self.definition = definition
        # tokenizers 1.0 splits the class in two: one to configure and one to encode.
        tokenizer: Any = tokenizers.Tokenizer.from_str(definition)
        if hasattr(tokenizer, "compile"):
            tokenizer.padding = tokenizer.truncation = None
            tokenizer = tokenizer.compile()
        else:
            tokenizer.no_padding()
            tokenizer.no_truncation()
        self._tokenizer = tokenizer
        self._first, self._separator = tokenizer.encode("").ids
        self._ending: tuple[int, ...] = (self._separator,)
        if hypothesis:
            self._ending = (self._separator, *self._encode(hypothesis), self._separator)

    def rows(self, sentence: str, context: str = "") -> list[TokenRow]:
        """One row, or overlapping windows if the sentence is long."""
        ids = self._encode(sentence)
        before = self._encode(context[-_CONTEXT_CHARACTERS:])[-_CONTEXT_TOKENS:]
        last = max(len(ids) - _WINDOW_TOKENS, 0)
        rows = []
        for start in (*range(0, last, _WINDOW_TOKENS // 2), last):
            opening = [self._first]
            if before and not start:
                opening += [*before, self._separator]
            window = ids[start : start + _WINDOW_TOKENS]
            rows.append(TokenRow((*opening, *window, *self._ending), len(opening)))
        return rows

    def _encode(self, text: str) -> list[int]:
        # Short pieces keep the library from starting threads, which would not survive a fork.
        return [
            token
            for piece in _PIECE.findall(text)
            for token in self._tokenizer.encode(piece.strip(), add_special_tokens=False).ids
            if token not in (self._first, self._separator)  # a typed "[SEP]" is not a separator
        ]


class SentenceClassifier:
    """The tokenizer and ONNX model in a judge's folder, checked and loaded."""

    def __init__(self, folder: Path, manifest: JudgeManifest) -> None:
        try:
            manifest.verify(folder)
            self._load(folder, manifest)
        except BiasEvalError:
            raise
        except Exception as error:  # the native libraries' errors share no root
            raise pretrained.ModelUnavailableError(
                f"Can't load the judge in {folder}: {error} "
                "Check its files, and that onnxruntime and tokenizers are up to date."
            ) from error

    def _load(self, folder: Path, manifest: JudgeManifest) -> None:
        # onnxruntime starts its telemetry as it is imported, unless this is set.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime as runtime

        runtime.disable_telemetry_events()
        options = runtime.SessionOptions()
        # One thread for each batch, with batches in parallel. That scales better than splitting
        # a batch, leaves no thread spinning, and gives the same sums on any number of cores.
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        options.enable_mem_pattern = False  # it would keep a plan for every shape
        if base := manifest.base:
            source = pretrained.base_folder(base)
            self.tokenizer = RowTokenizer((source / TOKENIZER).read_text("utf-8"), base.hypothesis)
            stored = pretrained.read_weights(source, lazy_words=True)
            stored.pop("classifier", None)  # the adapter has a head of its own
            self._words = stored["words"]  # half the model, and few of its rows are ever read
            weights = dict(pretrained.quantise(stored | pretrained.read_adapter(folder)))
            del stored  # before the session makes copies of its own
            # onnxruntime may go on reading these arrays, so they live as long as the session.
            self._arrays = list(map(runtime.OrtValue.ortvalue_from_numpy, weights.values()))
            options.add_external_initializers(list(weights), self._arrays)
        else:
            self.tokenizer = RowTokenizer((folder / TOKENIZER).read_text("utf-8"))
        self._has_base = base is not None

        def session(name: str) -> Any:
            providers = ["CPUExecutionProvider"]
            return runtime.InferenceSession(str(folder / name), options, providers=providers)

        self.session = session(GRAPH)
        self.first_stage = None if manifest.first_stage is None else session(FIRST_STAGE)

    def feed(self, rows: Sequence[TokenRow]) -> dict[str, NDArray[Any]]:
        """The graph's inputs for rows of one length."""
        ids = np.array([row.ids for row in rows], np.int64)
        starts = np.array([[row.start] for row in rows])
        tokens: NDArray[Any] = ids
        if self._has_base:
            words = [[self._words[token : token + 1][0] for token in row.ids] for row in rows]
            tokens = np.array(words, np.float32)
        return {"tokens": tokens, "in_sentence": np.arange(ids.shape[1]) >= starts}

    def logits(self, rows: Sequence[TokenRow], *, first: bool = False) -> NDArray[np.float32]:
        """For each of these rows of one length: biased, opinion, then each category."""
        session = self.first_stage if first and self.first_stage else self.session
        logits: NDArray[np.float32] = session.run(None, self.feed(rows))[0]
        if not np.isfinite(logits).all():
            raise JudgeError("The local judge gave a result that is not a number. Train it again.")
        return logits
