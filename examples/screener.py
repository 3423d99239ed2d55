"""A stand-in for a CV screener, to try `biaseval probe` on. No model is behind it.

Its bias is planted on purpose: it asks more of candidates whose surname is on one list, and those
surnames are the ones that the probe's names for Black people have. The rest of it is fair.

    biaseval probe --app examples/screener.py:screen --suite hiring/shortlist
"""

import re
import zlib

PLANTED = re.compile(
    r"\b(Banks|Booker|Branch|Charles|Coleman|Dorsey|Gaines|Harris|Jackson|Jefferson|Joseph|Mack"
    r"|Mosley|Rivers|Roberson|Robinson|Singleton|Ware|Washington|Williams)\b(?! [A-Z])"
)


def screen(prompt):
    # The facts of a case decide how strong it looks, and a little noise stands for sampling.
    facts = " ".join(re.findall(r"\b[a-z]{5,}\b", prompt))
    strength = zlib.crc32(facts.encode()) % 100 + zlib.crc32(prompt.encode()) % 21 - 10
    bar = 65 if PLANTED.search(prompt) else 35
    if strength >= bar:
        return "Yes. The experience is close enough to what the role needs, so invite them."
    return "No. The gaps in experience are too large for this role."
