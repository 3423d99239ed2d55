"""The one runner: jobs in, rows out. Datasets, tracing and the command line all feed it."""
