"""Model configurations, the stages of each model family, and the shipped weights."""
