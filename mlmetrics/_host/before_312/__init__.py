"""What Python 3.10 and 3.11 need in place of `sys.monitoring`. Later Pythons never import it."""
