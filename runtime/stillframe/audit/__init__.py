"""Why any program's requests miss the provider's prompt cache, what that costs, and what to change.

Requests come from a `log` or from the `listener`. The `auditor` reads each into `prompts`, finds its place among the
`conversations`, and asks `causes` why it missed. The parsers and the cache rules are the simulator's. `report` adds
the misses up, and `text` and `page` show them.
"""
