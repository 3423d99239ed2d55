"""What judges and tracing share of OpenTelemetry: names, and whose provider to use."""
