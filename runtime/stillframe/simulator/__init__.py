"""A model provider with a prompt cache and no model, in process or over HTTP.

It works from the bytes of each request and imports nothing of the provider client, so that one mistake cannot
hide in both. A request passes through a dialect (`chat`, `messages`, `responses`), `prefix`, `cache` and `replies`;
`engine` holds them together.
"""

from .engine import Simulator
from .options import Answer, Call, Question, SimulatorOptions
from .server import serve

__all__ = ["Answer", "Call", "Question", "Simulator", "SimulatorOptions", "serve"]
