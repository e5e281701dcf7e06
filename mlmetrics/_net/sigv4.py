"""AWS Signature Version 4, for Amazon Managed Service for Prometheus."""

from __future__ import annotations

import re
from importlib import import_module
from typing import Any

from mlmetrics._util.log import optional


class SigV4:
    """A requests auth object that signs with the credentials that botocore finds."""

    def __init__(self, region: str, source: str) -> None:
        self._region = region.strip().lower()
        if not re.fullmatch(r"[a-z]+(-[a-z]+)+-\d+", self._region):
            raise ValueError(f"{source} must be an AWS region, such as us-east-1")
        optional("botocore", "botocore", source)
        self._credentials: Any = None

    def __call__(self, request: Any) -> Any:
        auth, aws = import_module("botocore.auth"), import_module("botocore.awsrequest")
        signed = aws.AWSRequest(request.method, request.url, data=request.body)
        auth.SigV4Auth(self._current_credentials(), "aps", self._region).add_auth(signed)
        request.headers.update(signed.headers.items())
        return request

    def _current_credentials(self) -> Any:
        # Not looked up before the first request: that may use the network, and init() must not.
        errors = import_module("botocore.exceptions")
        try:
            if self._credentials is None:
                session = import_module("botocore.session").get_session()
                self._credentials = session.get_credentials()
            if self._credentials is None:
                raise errors.NoCredentialsError
            return self._credentials.get_frozen_credentials()  # It renews those that expire.
        except (errors.BotoCoreError, errors.ClientError) as error:
            raise OSError(f"no AWS credentials to sign with: {error}") from None
