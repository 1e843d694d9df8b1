"""Checks who owns a file and who else can reach it, and keeps other users out."""

import sys

if sys.platform == "win32":
    from codemode.system.windows.privacy import (
        HOW_TO_UNSHARE,
        create_file,
        is_mine,
        is_mine_or_the_systems,
        make_private,
        others_can_replace_files_in,
        others_can_write,
        temporary_folder,
    )
else:
    from codemode.system.posix.privacy import (
        HOW_TO_UNSHARE,
        create_file,
        is_mine,
        is_mine_or_the_systems,
        make_private,
        others_can_replace_files_in,
        others_can_write,
        temporary_folder,
    )

__all__ = [
    "HOW_TO_UNSHARE",
    "create_file",
    "is_mine",
    "is_mine_or_the_systems",
    "make_private",
    "others_can_replace_files_in",
    "others_can_write",
    "temporary_folder",
]
