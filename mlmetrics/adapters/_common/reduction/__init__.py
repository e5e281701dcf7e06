"""How the records of several ranks become one, and how the ranks stop at the same step."""
