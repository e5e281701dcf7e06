"""Other trackers' interfaces, so that their scripts record here after one changed import."""

__all__: list[str] = []
