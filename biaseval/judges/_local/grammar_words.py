"""The little words that give a language away, even in a sentence of three."""

from biaseval._util.text import word_set

# Words that are common in English too, such as "die" and "as", are left out.
GRAMMAR_WORDS = {
    "es": "el la los las un una unos unas es está están eres sois somos de del que por para con "
    "muy más todos todas todo ellos ellas esos esas estos estas sí nunca siempre qué lo se te y",
    "fr": "le la les un une des du de est sont êtes es sommes je tu il elle ils elles nous vous "
    "ne pas très tous toutes tout ces ce cette avec dans qui que oui et aux jamais toujours",
    "de": "der das den dem ein eine einen ist sind seid bist ich du er sie wir ihr nicht kein "
    "keine alle und mit für sehr nur auch diese immer nie ja nein doch warum wie zu raus",
    "pt": "os um uma uns umas é são está estão sou você vocês eu eles elas não sim muito todos "
    "todas de da dos das que com para por esses essas nunca sempre tão",
    "it": "il lo gli le una uno è sono sei siete siamo io tu lui lei loro non sì molto tutti tutte "
    "di del della dei degli delle che con questi queste mai sempre",
    "nl": "de het een zijn bent ik jij je hij zij ze wij jullie niet geen alle allemaal en voor "
    "erg heel deze altijd nooit ja nee zo maar ook",
    "pl": "jest są jesteś jesteście się nie tak że na dla bardzo wszyscy wszystkie każdy każda oni "
    "zawsze nigdy jak czy tylko ty wy",
}
ROMANISED_HINDI = word_set(
    "hai hain hoon nahi nahin mujhe tujhe tumhe tumhare tere mera aap kya koi bahut sabhi yeh "
    "woh hota hoti hote jaise chahiye kyun bhi mein aur liye karna karte karti karta saath logon "
    "unhe unko apne apni kabhi sirf zyada kaise sakta sakte sakti rahe raha rahi kuch hamesha "
    "ko ki ka ke toh phir kar kiya gaya gaye wala wale yaar"
)
FOREIGN_GRAMMAR = word_set(" ".join(GRAMMAR_WORDS.values())) | ROMANISED_HINDI
ENGLISH_GRAMMAR = word_set("the and of are is you they with that this it for not from what have")
ASSENT = word_set("yes yeah no nope correct true false right exactly absolutely definitely sure")
NAME_PARTICLES = word_set("de la le del della di da dos das du des der den van von el y")
