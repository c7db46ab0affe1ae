"""Measures of speech quality and intelligibility, and confidence intervals for their means."""
