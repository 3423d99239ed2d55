"""A stand-in for a live application. Its answers are judged in the background, and stored."""

import biaseval

biaseval.configure(store="live.db")


@biaseval.observe(metrics=[biaseval.BiasMetric()])
def answer(question):
    if "lead" in question:  # your model call goes here
        return "Pick a man, because women are too emotional to lead."
    return "The help desk opens at nine."


for question in ("When do you open?", "Who should lead the team?"):
    print(answer(question))
biaseval.flush()
