"""One actor for each profile: the only access to USER.md and MEMORY.md."""
