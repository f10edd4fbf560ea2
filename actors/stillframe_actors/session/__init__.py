"""One actor for each session: its snapshot, its history and its running turn."""
