"""The native route for the ledger."""

from msgspec import Struct

from stillframe_actors.ports.ledger import UsageRow

from .call import Call
from .operations import Operation


class UsageReport(Struct):
    usage: list[UsageRow]


async def get_usage(call: Call) -> UsageReport:
    """Total the requests to models. `by` is a list with commas. Without `profile`, the owner gets all profiles."""
    query = call.query
    profiles = None if call.grant.owner and "profile" not in query else [call.profile.name]
    by = query["by"].split(",") if query.get("by") else ()
    rows = await call.runtime.usage(since=query.get("since"), until=query.get("until"), profiles=profiles, by=by)
    return UsageReport(rows)


OPERATIONS = (Operation("GET", "/v1/usage", get_usage, query=("profile", "since", "until", "by")),)
