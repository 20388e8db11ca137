"""What the model plugins share: where a key may go, loading an SDK, retries and errors."""

from .endpoint import Vendor
from .model import CutShort, ModelOptions, OnText, RemoteModel, server_message, valid_text

__all__ = [
    "CutShort",
    "ModelOptions",
    "OnText",
    "RemoteModel",
    "Vendor",
    "server_message",
    "valid_text",
]
