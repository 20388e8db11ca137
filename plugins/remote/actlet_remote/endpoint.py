"""Decide where requests go, and which credentials may go with them."""

import os
import re
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from actlet import ConfigurationError

NO_KEY = "no-key"
"""The SDKs insist on a key, and would look in the environment for one."""


class Vendor(NamedTuple):
    module: str
    """The SDK. In capitals, it is the prefix of the SDK's environment variables."""
    url: str
    account_headers: tuple[str, ...] = ()
    """Headers that the SDK fills from the environment."""


class Endpoint:
    """The environment's credentials go only to the environment's URL, or else the vendor's own."""

    def __init__(self, vendor: Vendor, base_url: str | None, api_key: str | None) -> None:
        self._vendor = vendor
        self._prefix = prefix = vendor.module.upper()
        ambient = os.environ.get(f"{prefix}_BASE_URL")
        paired = ambient or vendor.url
        if base_url is not None and not base_url.strip():
            raise ConfigurationError("base_url is empty; leave it out to use the default.")
        # None lets the SDK choose, since a stored profile may name a URL of its own.
        self.url = base_url or (None if ambient is None else paired)
        self.origin = origin(self.url or vendor.url)
        self.is_vendor = self.origin == origin(vendor.url)
        self.is_paired = base_url is None or base_url.rstrip("/") == paired.rstrip("/")
        self._key_name = "api_key"
        if api_key is None and self.is_paired:
            self._key_name = f"{prefix}_API_KEY"
            api_key = os.environ.get(self._key_name) or None
        elif api_key is None or not api_key.strip():
            api_key = NO_KEY
        self.key = api_key and api_key.strip()
        if self.key and not re.fullmatch(r"[ -~]+", self.key):
            raise ConfigurationError(f"{self._key_name} holds a character that no key has.")

    def headers(self, omit: Any) -> dict[str, Any]:
        """Default headers for a client, which undo what its SDK takes from the environment."""
        if self.is_paired:
            return {}
        lines = os.environ.get(f"{self._prefix}_CUSTOM_HEADERS", "").split("\n")
        names = [line.partition(":")[0].strip() for line in lines if ":" in line]
        return {
            name: f"Bearer {self.key}" if name.lower() == "authorization" else omit
            for name in (*names, *self._vendor.account_headers)
        }

    def key_advice(self) -> str:
        if self.key not in (None, NO_KEY):
            return f"Check {self._key_name}."
        if self.is_paired:
            return f"Set {self._prefix}_API_KEY, or pass api_key=."
        return f"Pass api_key=, or set both {self._prefix}_BASE_URL and {self._prefix}_API_KEY."


def origin(url: str) -> str:
    """The scheme, host and port alone: the rest of a URL may hold a secret."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"\s", url):
        raise ConfigurationError("A base URL is written like http://localhost:8080/v1.")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
