"""What messages carry. Nothing here does I/O, and anything may import it."""
