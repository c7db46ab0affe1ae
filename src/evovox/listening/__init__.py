"""The thesis' listening test (5.3): static pages, and statistics of the answers."""
