"""Showing a sign-in page."""

import os
import sys
import threading
import webbrowser


def open_in_browser(url: str) -> None:
    """Do nothing where there is no screen: `webbrowser` would take over the terminal with a text browser."""
    has_screen = sys.platform == "darwin" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
    if has_screen and url.startswith(("https://", "http://")):
        # Some browser commands return only when their window closes.
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
