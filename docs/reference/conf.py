"""Sphinx configuration for the API reference, which is generated from the docstrings."""

import simkit

project = "simkit"
release = simkit.__version__
extensions = ["sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]

# Docstrings put code in single backticks.
default_role = "literal"
smartquotes = False
autodoc_default_options = {"members": True}
autodoc_typehints = "none"  # the Parameters sections give the types in the user's terms
autodoc_inherit_docstrings = False
autosummary_generate = False
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = "simkit API reference"
html_show_copyright = False
html_copy_source = False


def insert_public_names(app, document_name, source):
    """Fill the summary tables in index.rst, which would otherwise repeat the list of exports."""
    names = [name for name in simkit.__all__ if callable(getattr(simkit, name))]
    source[0] = source[0].replace("FUNCTIONS", "\n   ".join(filter(str.islower, names)))
    source[0] = source[0].replace("CLASSES", "\n   ".join(name for name in names if name[0].isupper()))


def setup(app):
    app.connect("source-read", insert_public_names)
