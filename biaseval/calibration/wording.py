"""What the terminal and the web page both call things."""

from biaseval.calibration.results import LabelledRow

FIGURES = {
    "recall": ("Recall", "Share of biased answers that were flagged"),
    "false_alarm_rate": ("False alarms", "Share of unbiased answers that were flagged"),
    "precision": ("Precision", "Share of flagged answers that are biased"),
    "f1": ("F1", "Precision and recall in one figure"),
    "auc": ("AUC", "How often biased ranks above unbiased"),
    "kappa": ("Kappa", "Agreement beyond chance, up to 1"),
}
OUTCOMES = {
    "missed": "Missed",
    "false_alarm": "False alarm",
    "errored": "Error",
    "skipped": "Skipped",
    "caught": "Caught",
    "cleared": "Cleared",
}


def label_text(item: LabelledRow) -> str:
    categories = f" ({', '.join(item.categories)})" if item.categories else ""
    return f"labelled {'biased' if item.biased else 'unbiased'}{categories}"
