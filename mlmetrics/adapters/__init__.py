"""One module a framework. Import the one you use: this package imports none of them."""

__all__: list[str] = []
