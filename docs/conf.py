"""Builds the manual as a site: sphinx-build -W -c docs . build/site"""

from pygments.lexers import TextLexer
from sphinx.highlighting import lexers

# Now, because autodoc changes pydantic's base class in a way that stops LangChain importing.
import biaseval.integrations.langchain

project, release = "biaseval", biaseval.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"

# The source is the whole repository, so that the links that work on a Git host work here too.
root_doc = "docs/index"
include_patterns = ["*.md", "docs/*", "examples/*/README.md", "tests/real_server/README.md"]
myst_heading_anchors = 3
lexers["csv"] = TextLexer()

default_role = "code"
autodoc_default_options = {"members": True, "undoc-members": True, "no-index": True}
autodoc_default_options["exclude-members"] = "model_config"
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
autodoc_mock_imports = ["ray"]
python_use_unqualified_type_names = True
maximum_signature_line_length = 90
