"""Stands in for `deepeval.integrations`."""
