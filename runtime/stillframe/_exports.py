"""The names that `stillframe` exports."""

from stillframe_actors.ports.ledger import UsageRow
from stillframe_actors.ports.store import SessionInfo
from stillframe_actors.ports.tools import ToolContext
from stillframe_actors.values.drift import Drift
from stillframe_actors.values.errors import (
    BudgetError,
    ClosedError,
    CompressionError,
    ConfigError,
    ContextOverflowError,
    MemoryWriteError,
    OutputError,
    OverloadedError,
    ProviderError,
    SessionNotFoundError,
    SourceError,
    StillframeError,
    StoreError,
    SupersededError,
    ToolError,
    TurnConflictError,
    UsageError,
)
from stillframe_actors.values.events import PendingCall, Reply
from stillframe_actors.values.receipts import Receipt, Usage
from stillframe_actors.values.transcript import File, Image, Message, ToolCall

from .agent import Agent
from .memory import Memory
from .runtime import Runtime
from .session import Session
from .tools.external import ExternalTool

__all__ = [
    "Agent",
    "BudgetError",
    "ClosedError",
    "CompressionError",
    "ConfigError",
    "ContextOverflowError",
    "Drift",
    "ExternalTool",
    "File",
    "Image",
    "Memory",
    "MemoryWriteError",
    "Message",
    "OutputError",
    "OverloadedError",
    "PendingCall",
    "ProviderError",
    "Receipt",
    "Reply",
    "Runtime",
    "Session",
    "SessionInfo",
    "SessionNotFoundError",
    "SourceError",
    "StillframeError",
    "StoreError",
    "SupersededError",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "TurnConflictError",
    "Usage",
    "UsageError",
    "UsageRow",
]
