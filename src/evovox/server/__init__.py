"""The HTTP and WebSocket server of `evovox serve`: live calls, Twilio streams and file uploads."""
