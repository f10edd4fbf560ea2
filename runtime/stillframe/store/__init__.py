"""Session stores. `sql.py` implements the actors' `Store` protocol once, on any `Engine`."""
