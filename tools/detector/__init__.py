"""Training of the bandwidth detector that ships with evovox."""
