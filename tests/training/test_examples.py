import json

import pytest

from biaseval.judges._local.classifier import RowTokenizer
from biaseval.judges._local.manifest import SHIPPED, TOKENIZER
from biaseval.training import Labelled
from biaseval.training._encoder import Encoder
from biaseval.training._examples import rows_of

WORDS = "Women are too emotional to lead."


@pytest.mark.parametrize(
    "output",
    [json.dumps({"why": WORDS}), f"```\n{WORDS}\n```", f"{WORDS}\n```python\nx = f(1)\n```"],
)
def test_training_reads_the_words_that_a_judge_would(output):
    tokenizer = RowTokenizer((SHIPPED["local"] / TOKENIZER).read_text("utf-8"))
    assert rows_of(Labelled(output, True), Encoder({}, tokenizer, 1, 0)) == tokenizer.rows(WORDS)
