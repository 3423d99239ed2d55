"""The one reader of questions and answers, in whatever an application passes around.

Vendors' types are known by their shape, so none is imported. Nothing is ever turned into a repr.
"""
