"""A small actor kernel on anyio. It knows nothing of agents."""

from .actor import Actor
from .directory import Directory, MailboxStatistics, Ref
from .pacer import Pacer
from .promise import Promise, Request
from .shared_threads import SharedWorkers
from .threads import Batcher, MixedBatcher, Workers

__all__ = [
    "Actor",
    "Batcher",
    "Directory",
    "MailboxStatistics",
    "MixedBatcher",
    "Pacer",
    "Promise",
    "Ref",
    "Request",
    "SharedWorkers",
    "Workers",
]
