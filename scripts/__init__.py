"""Maintainers' scripts, run from the checkout with `python -m`."""
