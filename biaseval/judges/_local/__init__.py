"""Sentence classifiers that run in this process."""
