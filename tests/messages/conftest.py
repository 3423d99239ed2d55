from support.tracing import gate, metric, traced

__all__ = ["gate", "metric", "traced"]
