"""Adapts a word recogniser to changing acoustic environments, after Spalanzani."""
