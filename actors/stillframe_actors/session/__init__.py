"""One actor for each session: its snapshot, its history and its running turn.

the mailbox      actor.py, with queue.py (who goes next), reports.py (what its tasks post) and state.py
the store        ownership.py (claims and commits), joining.py (retries, and turns of other processes)
a turn           turn.py runs loop.py, with corrections.py, injections.py and output.py
its requests     asking.py, exchange.py
its tool calls   calls.py, delegation.py, repeats.py, paths.py
other requests   lifecycle.py, rebuilding.py, forking.py, watching.py
side branches    review.py, keep_alive.py
"""
