"""What is measured. Each module has `connect(url, folder, **options)`, an async context manager.

It yields `open_session(name)`, whose awaited result is `talk(text)`: take one turn, and return the streamed text.
`IMPORT` is the statement that is timed as its import. A subject that can rebuild its prompt also has
`rebuilding(url, folder)`, which yields `rebuild(fact)`: rebuild, and fail unless the edit was picked up.
"""
