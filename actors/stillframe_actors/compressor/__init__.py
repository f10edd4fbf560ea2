"""One actor for the runtime: plans, summarises, and is the only sender of `Rebuild`."""
