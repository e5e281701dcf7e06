"""Module paths of earlier releases, which pickles in users' checkpoints still name.

This folder mirrors the old tree. A package that lost a module has its counterpart here at the end
of its `__path__`, so nothing is imported until a pickle asks for it.
"""
