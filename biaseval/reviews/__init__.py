"""People's verdicts on a judge's findings, kept in a file that overrules the judge."""

from biaseval.results import Review
from biaseval.reviews._file import add_reviews, read_reviews
from biaseval.reviews._matching import Reviews

__all__ = ["Review", "Reviews", "add_reviews", "read_reviews"]
