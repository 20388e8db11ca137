"""What the model plugins share: where a key may go, loading an SDK, retries and errors."""

from .endpoint import Vendor
from .model import ModelOptions, OnText, RemoteModel
from .reading import CutShort, is_stream, read_stream, server_message, valid_text

__all__ = [
    "CutShort",
    "ModelOptions",
    "OnText",
    "RemoteModel",
    "Vendor",
    "is_stream",
    "read_stream",
    "server_message",
    "valid_text",
]
