"""Opens and replaces files without following symbolic links."""

import sys

if sys.platform == "win32":
    from codemode.system.windows.folders import OpenFolder, open_plain_file, replace_file
else:
    from codemode.system.posix.folders import OpenFolder, open_plain_file, replace_file

__all__ = ["OpenFolder", "open_plain_file", "replace_file"]
