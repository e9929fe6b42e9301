"""Sphinx's settings for `make site`."""

from gym_asteroid_dodge import __version__

project, release = "gym-asteroid-dodge", __version__
copyright = "The gym-asteroid-dodge contributors"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_copybutton"]

myst_heading_anchors = 3
nb_execution_mode, nb_execution_in_temp, nb_execution_timeout = "force", True, 600
nb_execution_raise_on_error = nb_merge_streams = True
nb_render_markdown_format = "gfm"

default_role = "literal"  # docstrings mark code with single backticks, as Markdown does
autodoc_typehints, add_module_names = "none", False
napoleon_use_ivar, toc_object_entries_show_parents = True, "hide"
copybutton_prompt_text, copybutton_prompt_is_regexp = r">>> |\.\.\. ", True

html_theme, html_title = "furo", project
html_static_path, html_css_files = ["site.css"], ["site.css"]
smartquotes = False  # quoted values are copied into code
