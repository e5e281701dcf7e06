"""Histograms, images, text and tables, which `mlmetrics.log()` takes as it takes numbers.

Each takes a snapshot when it is made. None raises for bad input, which would end the training:
`log()` gives the warning, or raises in a strict run.
"""

from mlmetrics.media._histogram import Histogram
from mlmetrics.media._image import Image
from mlmetrics.media._stored import MediaPoint
from mlmetrics.media._table import Table
from mlmetrics.media._text import Text

__all__ = ["Histogram", "Image", "MediaPoint", "Table", "Text"]
