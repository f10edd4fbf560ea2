"""One actor for each profile: reads the sources and freezes them into snapshots."""
