"""What exit, SIGTERM, forks and child processes mean for a run."""

from mlmetrics._util import lazy

__path__.append(lazy.moved_modules(__name__))
