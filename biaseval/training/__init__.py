"""Makes a local judge from labelled text."""
