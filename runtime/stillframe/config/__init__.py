"""From config.yaml, .env and overlays in code to validated settings."""
