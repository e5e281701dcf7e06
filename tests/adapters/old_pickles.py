"""Adapters pickled by release 0.1.0, each with the prefix "old" and a record every second step."""

import pickle

from tests.support import ROOT


def load_old(name):
    """The adapter, after a further round trip through this version's pickling."""
    old = pickle.loads((ROOT / f"tests/fixtures/pickles-0.1.0/{name}.pickle").read_bytes())
    return pickle.loads(pickle.dumps(old))
