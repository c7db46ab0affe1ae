"""Search algorithms, one per module, behind the ask-and-tell interface of `Search`."""
