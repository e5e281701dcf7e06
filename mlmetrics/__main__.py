"""`python -m mlmetrics`."""

import sys

from mlmetrics.cli import main

if __name__ == "__main__":
    sys.exit(main())
