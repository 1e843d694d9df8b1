"""What this kind of system offers, and where its applications keep things."""

import os
import sys
from pathlib import Path


def has_screen() -> bool:
    is_always_graphical = sys.platform in ("darwin", "win32")
    return is_always_graphical or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))


def has_namespaces() -> bool:
    """Whether the system has what a sandbox is built from."""
    return sys.platform == "linux"


def lacks_session_bus() -> bool:
    """Whether the keyring is reached by D-Bus, and this process was not told where that is."""
    return sys.platform == "linux" and not os.environ.get("DBUS_SESSION_BUS_ADDRESS")


def settings_folders() -> list[Path]:
    """Where desktop applications keep their settings. The usual place is first."""
    # Not platformdirs on macOS: it follows XDG_CONFIG_HOME there, and these applications do not.
    if sys.platform == "darwin":
        return [Path.home() / "Library/Application Support"]
    if sys.platform == "win32":
        roaming = Path(os.environ.get("APPDATA") or Path.home() / "AppData/Roaming")
        local = Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData/Local")
        # An application from the Microsoft Store, as Claude Desktop can be, has a Roaming folder of its own.
        return [roaming, *sorted(local.glob("Packages/*/LocalCache/Roaming"))]
    import platformdirs

    return [platformdirs.user_config_path()]
