"""The inspector: its static files, and the routes that show what a session holds and what its model was sent."""

from . import layers, messages, requests
from .page import static_routes

__all__ = ["OPERATIONS", "static_routes"]

OPERATIONS = (*layers.OPERATIONS, *messages.OPERATIONS, *requests.OPERATIONS)
