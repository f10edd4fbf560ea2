"""The tools that a session can be offered: the host's functions, and the built-in ones."""
