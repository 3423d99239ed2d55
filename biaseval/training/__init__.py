"""Makes a local judge from labelled text. Only training itself needs the `train` extra."""

from biaseval.training._examples import Labelled
from biaseval.training._labels import read_labelled
from biaseval.training._pipeline import TrainingReport, train_judge

__all__ = ["Labelled", "TrainingReport", "read_labelled", "train_judge"]
