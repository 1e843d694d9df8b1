"""Framing and messages between client and daemon. No I/O."""
