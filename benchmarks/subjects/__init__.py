"""What is measured. Each module has `connect(url, folder, **options)`, an async context manager.

It yields `open_session(name)`, whose awaited result is `talk(text)`: take one turn, and return the streamed text.
"""
