"""Stillframe's five actors and what they say to each other. Internal: programs import `stillframe`.

Start with `messages.py`, then `session/turn.py`.
"""
