"""Runs to look at: the page of `mlmetrics ui`, reports, and tables and figures in a notebook.

All of it shows what `mlmetrics.analysis` decides. Pages and figures need the ui extra.
"""

from mlmetrics.ui._live import live
from mlmetrics.ui._notebook_media import show_media

__all__ = ["live", "show_media"]
