"""Says what this system offers, and where its applications keep their settings."""

import os
import sys
from pathlib import Path


def has_screen() -> bool:
    """Return whether a graphical browser can be opened."""
    is_always_graphical = sys.platform in ("darwin", "win32")
    return is_always_graphical or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))


def has_namespaces() -> bool:
    """Return whether the system has Linux's namespaces, which the sandbox is built from."""
    return sys.platform == "linux"


def lacks_session_bus() -> bool:
    """Return whether the keyring needs D-Bus, and this process was not given the address of the bus."""
    return sys.platform == "linux" and not os.environ.get("DBUS_SESSION_BUS_ADDRESS")


def settings_folders() -> list[Path]:
    """Return the folders where desktop applications keep their settings, with the usual one first."""
    # On macOS, platformdirs follows XDG_CONFIG_HOME, and these applications do not.
    if sys.platform == "darwin":
        return [Path.home() / "Library/Application Support"]
    if sys.platform == "win32":
        roaming = Path(os.environ.get("APPDATA") or Path.home() / "AppData/Roaming")
        local = Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData/Local")
        # An application from the Microsoft Store, as Claude Desktop can be, has a Roaming folder of its own.
        return [roaming, *sorted(local.glob("Packages/*/LocalCache/Roaming"))]
    import platformdirs

    return [platformdirs.user_config_path()]
