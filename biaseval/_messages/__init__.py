"""The one reader of questions and answers, in files and in running applications.

Vendors' types are recognised by their shape, so none is imported.
"""
