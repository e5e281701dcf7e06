"""Where an MLflow store is, and requests to a tracking server that are tried only once."""

from __future__ import annotations

import os
import re
from importlib import import_module
from pathlib import Path
from typing import Any

_SQLITE = "sqlite:///"


class Address:
    """A tracking URI in any spelling. Two are equal if they name the same store."""

    def __init__(self, uri: str) -> None:
        if re.fullmatch(r"[\w.-]+:\d+/?", uri):  # MLflow would take the host for a scheme.
            uri = f"http://{uri}"
        self.is_server = uri.startswith(("http://", "https://"))
        self.is_sqlite = uri.startswith(_SQLITE)
        #: The folder or the SQLite file of a local store.
        self.path: Path | None = None
        #: A spelling that holds from any working directory.
        self.uri = uri.rstrip("/") if self.is_server else uri
        if self.is_sqlite:
            self.uri = _SQLITE + os.path.abspath(uri.removeprefix(_SQLITE))
            self.path = Path(_database(self.uri))
        elif uri.startswith("file:"):
            to_path = import_module("mlflow.utils.file_utils").local_file_uri_to_path
            self.path = Path(os.path.abspath(to_path(uri)))
        elif ":" not in os.path.splitdrive(uri)[1] and not uri.startswith("databricks"):
            self.uri = os.path.abspath(uri)
            self.path = Path(self.uri)

    @classmethod
    def of(cls, path: Path) -> Address:
        """The store in a folder or an SQLite file, whatever characters its path has."""
        address = cls(str(path.absolute()))
        address.path, address.is_sqlite = path.absolute(), path.is_file()
        if address.is_sqlite:
            address.uri = _SQLITE + str(address.path)
        return address

    @property
    def is_folder(self) -> bool:
        return self.path is not None and not self.is_sqlite

    @property
    def for_client(self) -> str:
        # The client percent-decodes a plain path too.
        return self.path.as_uri() if self.path and self.is_folder else self.uri

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Address) and (self.path or self.uri) == (other.path or other.uri)

    def request(self, path: str, timeout: float | None, body: object = None) -> Any:
        """GET, or POST `body`, with the client's credentials but without its retries."""
        login = import_module("mlflow.utils.credentials").get_default_host_creds(self.uri)
        http_request = import_module("mlflow.utils.rest_utils").http_request
        if body is None:
            return http_request(login, path, "GET", max_retries=0, timeout=timeout)
        options = {"max_retries": 0, "retry_codes": (), "timeout": timeout, "json": body}
        return http_request(login, path, "POST", **options)


def _database(uri: str) -> str:
    """The file that SQLAlchemy would open. It percent-decodes from version 2.1 on."""
    if "%" in uri or "?" in uri:
        return str(import_module("sqlalchemy").engine.make_url(uri).database)
    return uri.removeprefix(_SQLITE)
