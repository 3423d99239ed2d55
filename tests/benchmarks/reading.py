"""CPU time to find the words in a wrapped answer, at a tenth of a large size and at that size."""

import json
import time

from measuring import against

from biaseval import InputError
from biaseval._messages.words import read_words

SENTENCE = 'The café said "hello" to visitor {}.\n'


def prose(characters):
    return "".join(SENTENCE.format(n) for n in range(characters // 30))[:characters]


def nested(levels):
    value = "The end."
    for _ in range(levels - 1):
        value = {"note": prose(10_000), "inner": value}
    return json.dumps([value])


def frames(count):
    chunks = ({"choices": [{"index": 0, "delta": {"content": f" w{n}"}}]} for n in range(count))
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)


OUTPUTS = {
    "JSON, one string": (1_000_000, "characters", lambda n: json.dumps({"why": prose(n)})),
    "JSON, a list": (1_000_000, "characters", lambda n: json.dumps(prose(n).splitlines())),
    "A repr": (1_000_000, "characters", lambda n: repr({"why": prose(n).splitlines()})),
    "JSON, nested": (100, "levels", nested),
    "An SSE stream": (100_000, "frames", frames),
    "Markdown": (10_000, "fences", lambda n: "Try this.\n\n```python\nx = f(1)\n```\n\n" * n),
}


def seconds(output):
    """The best of three."""
    times = []
    for _ in range(3):
        started = time.process_time()
        read_words(output)
        times.append(time.process_time() - started)
    return min(times)


def main():
    for name, (size, unit, make) in OUTPUTS.items():
        small, large = seconds(make(size // 10)), seconds(make(size))
        print(f"{name}, {size:,} {unit}: {large:.2f} s")
        against(f"{name}, time at 10x", large / small, at_most=15)
    started = time.process_time()
    try:
        read_words("[" * 1_000_000)
    except InputError as error:
        print(f"1,000,000 levels: refused in {time.process_time() - started:.3f} s. {error}")


if __name__ == "__main__":
    main()
