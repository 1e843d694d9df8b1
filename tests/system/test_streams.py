import subprocess
import sys

# macOS's kqueue accepts a regular file, and never reports it as readable at its end.
READ_AS_ON_MACOS = """
import asyncio
from codemode.system.streams import read_input

async def main():
    asyncio.get_running_loop().add_reader = lambda *arguments: None
    print(await read_input(), await read_input())

asyncio.run(main())
"""


def test_stdin_from_a_file_is_read_to_its_end(tmp_path):
    (tmp_path / "input").write_bytes(b"a line\n")
    with (tmp_path / "input").open() as file:
        printed = subprocess.check_output([sys.executable, "-c", READ_AS_ON_MACOS], stdin=file, text=True, timeout=60)
    assert printed == "b'a line\\n' b''\n"
