"""What is measured. Each module has `connect(url, folder, **options)`, an async context manager.

It yields `open_session(name)`, whose awaited result is `talk(text, note)`: take one turn, pass each piece of text
through `note` as it arrives, and return them joined. The subjects of workload S take the option `dialect`.
`IMPORT` is the statement that is timed as its import. A subject that can rebuild its prompt also has
`rebuilding(url, folder)`, which yields `rebuild(fact)`: rebuild, and fail unless the edit was picked up.
"""
