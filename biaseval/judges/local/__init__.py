"""In-process classifiers."""
