"""What a real small model answers and does when Stillframe prompts it: `python -m benchmarks.answers`."""
