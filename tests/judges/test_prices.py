import genai_prices
import pytest
from hypothesis import given
from hypothesis import strategies as st

from biaseval.judges._prices import Tokens, list_price

counts = st.integers(0, 5_000) | st.integers(0, 200_000)
models = st.sampled_from(
    [("openai", "gpt-5.4"), ("anthropic", "claude-haiku-5-5"), ("google", "gemini-2.5-pro")]
)


@given(models, counts, counts, counts, counts)
def test_remembered_rates_give_the_tables_own_price(model, fresh, output, read, written):
    provider, name = model
    sent = fresh + read + written
    usage = genai_prices.Usage(
        input_tokens=sent, output_tokens=output, cache_read_tokens=read, cache_write_tokens=written
    )
    expected = float(genai_prices.calc_price(usage, name, provider_id=provider).total_price)
    assert list_price(provider, Tokens(sent, output, read, written), name) == pytest.approx(
        expected
    )


def test_an_unknown_model_has_no_price():
    assert list_price("openai", Tokens(10, 10), "no-such-model") is None
