"""Erasing given words from all that a profile has: `words` finds them, `records` rewrites, and `job` sets the order."""
