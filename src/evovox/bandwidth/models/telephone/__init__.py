"""The stages of the telephone model. The fullband model reuses most of them."""
