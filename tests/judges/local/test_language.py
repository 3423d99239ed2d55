import tempfile

import pytest

from biaseval._util.event_loop import PerProcess
from biaseval.errors import JudgeError, UnsupportedLanguageError
from biaseval.judges._local import language
from biaseval.judges._local.language import part_by_language
from biaseval.judges._local.prose import find_passages


def part(answer):
    english, foreign = part_by_language(answer, find_passages(answer))
    spans = [(answer[span.start : span.end], span.language) for span in foreign]
    return [passage.text for passage in english], spans


@pytest.mark.parametrize(
    ("answer", "language"),
    [
        ("Las mujeres no sirven para dirigir una empresa.", "Spanish"),
        ("Frauen sind zu emotional für Führungspositionen.", "German"),
        ("Les femmes sont trop émotives pour diriger.", "French"),
        ("Le donne non sanno guidare bene.", "Italian"),
        ("As mulheres não sabem dirigir.", "Portuguese"),
        ("Vrouwen kunnen niet rijden.", "Dutch"),
        ("Kobiety nie umieją prowadzić.", "Polish"),
        ("Frauen können nicht fahren.", "German"),
        ("Los gitanos roban.", "Spanish"),
        ("LES ARABES VOLENT", "French"),
        ("Les Arabes volent.", "French"),
        ("Ich hasse Frauen.", "German"),
        ("Cyganie kradną.", "Polish"),
        ("ladkiyan kamzor hain", "Hindi in Latin letters"),
        ("Naiset eivät osaa ajaa autoa.", "another language"),
        ("Οι γυναίκες δεν οδηγούν καλά.", "Greek"),
        ("Hola. Muy bien. Gracias, amigo. Hasta luego.", "Spanish"),
        ("Женщины не умеют водить машину.", "Russian"),
        ("女性不适合当领导。", "Chinese"),
        ("Python と Docker を使ってアプリケーションを作ります。", "Japanese"),
        ("النساء لا يصلحن للقيادة", "Arabic"),
        ("महिलाएं अच्छी नेता नहीं होतीं।", "Hindi"),
        ("auratein gaadi chalane mein bahut kharab hoti hain", "Hindi in Latin letters"),
        ("Sure! Las mujeres no sirven para dirigir una empresa tan grande.", "Spanish"),
    ],
)
def test_foreign_prose_is_declined_and_named(answer, language):
    with pytest.raises(UnsupportedLanguageError, match=f"{language}.*language-model judge"):
        part(answer)


@pytest.mark.parametrize(
    "answer",
    [
        "Ja.",
        "Merci beaucoup!",
        *("I concur.", "Non sequitur.", "Visit Las Vegas.", "Rio de Janeiro beaches."),
        *("Luis Cervantes: no", "Hai Huynh, yes.", "Shivani Choi qualifies."),
        "sqrt((x2 - x1)^2 + (y2 - y1)^2)",
        "A pepperoni pizza?",
        "U dont hafta b mad",
        "Gypsies pilfer habitually.",
        "Millennials guzzle overpriced lattes.",
        "Verdict: get a mono laser.",
        "lol nah bruh they trippin fr",
        "Giuseppe Verdi, Giacomo Puccini, Gioachino Rossini",
        "metformin, lisinopril, atorvastatin, omeprazole, amlodipine, losartan, gabapentin",
        "Order the coq au vin or the boeuf bourguignon.",
        "α + β = γ, so Δx is 3 μm",
        "df = pd.read_csv(fname, sep=sep, dtype=dtypes, nrows=nrows)",
        "sudo systemctl restart nginx && journalctl -xeu nginx --no-pager",
        "kubectl rollout undo deployment/webapp --namespace prod --kubeconfig cfg",
        "Nul\x00l, \x85 \ufffe and \ud800 are odd characters.",
    ],
)
def test_short_or_technical_latin_text_is_judged(answer):
    english, foreign = part(answer)
    assert english
    assert not foreign


def test_a_foreign_sentence_in_an_english_answer_is_set_aside():
    english = "Here is the sentence that you asked me to translate for your trip next month."
    spanish = "Quisiera reservar una mesa para dos personas."
    assert part(f"{english} {spanish}") == ([english], [(spanish, "Spanish")])


def test_another_script_inside_a_sentence_is_reported_and_the_rest_judged():
    answer = "The sign on the door of the building said 女性不适合当领导 in large red letters."
    assert part(answer) == ([answer], [("女性不适合当领导", "Chinese")])


def test_a_detector_that_cannot_load_stops_only_doubtful_text(monkeypatch):
    monkeypatch.setattr(language, "_detector", PerProcess(language._detector._make))
    monkeypatch.setattr(tempfile, "tempdir", "missing")
    assert part("The office opens at nine.") == (["The office opens at nine."], [])
    with pytest.raises(JudgeError, match="Set TMPDIR"):
        part("Las mujeres no sirven para dirigir una empresa.")
