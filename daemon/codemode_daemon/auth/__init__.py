"""Stored secrets, OAuth sign-in, and the key that encrypts both.

Start with `sign_in.py`, which is what a server holds. It loads `oauth.py` on demand, and that listens for the browser
with `callback.py`. `secrets.py` stores secrets, and `key.py` fetches the key.
"""
