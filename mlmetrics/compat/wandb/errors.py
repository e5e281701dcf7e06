"""wandb's exceptions, with its hierarchy. Those about its servers are never raised."""

__all__ = [
    "AuthenticationError",
    "CommError",
    "ConfigError",
    "Error",
    "UnsupportedError",
    "UsageError",
    "WandbCoreNotAvailableError",
]


class Error(Exception):
    """The base class, and what a call before `init()` raises."""

    def __init__(self, message: str = "", context: object = None) -> None:
        super().__init__(message)
        self.message, self.context = message, context


class UsageError(Error):
    """A bad argument, or a call to a run that has finished."""


class UnsupportedError(UsageError):
    """A call that needs wandb's servers."""


class ConfigError(Error):
    """A config file that cannot be read."""


class CommError(Error):
    """A failure to reach wandb's servers."""


class AuthenticationError(CommError):
    """A refusal by wandb's servers."""


class WandbCoreNotAvailableError(Error):
    """The absence of wandb's service process."""
