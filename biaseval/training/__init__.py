"""Makes a local judge from labelled text. Only training itself needs the `train` extra."""

from biaseval.calibration import Accuracy
from biaseval.training._labels import Labelled, read_labelled
from biaseval.training._pipeline import TrainingReport, train_judge

__all__ = ["Accuracy", "Labelled", "TrainingReport", "read_labelled", "train_judge"]
