import base64

import pytest

from codemode import McpToolResult
from support.results import text_result

PNG = b"\x89PNG\xff\xfe pixels"
IMAGE = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(PNG).decode()}


def embedded(uri, text="tea", **more):
    return {"type": "resource", "resource": {"uri": uri, "text": text, **more}}


def test_files_have_names_types_and_bytes(tmp_path):
    unpadded = IMAGE | {"data": base64.urlsafe_b64encode(PNG).decode().rstrip("=")}
    result = McpToolResult([{"type": "text", "text": "Here"}, IMAGE, unpadded, embedded("a://b/My%20notes.txt?v=1")])
    files = [("image.png", "image/png", PNG), ("image-2.png", "image/png", PNG), ("My notes.txt", "text/plain", b"tea")]
    assert [(it.name, it.mime_type, it.data) for it in result.files] == files
    paths = result.save(tmp_path / "out")
    assert [(path.name, path.read_bytes()) for path in paths] == [(name, data) for name, _, data in files]
    assert result.save(tmp_path / "out") == paths
    with pytest.raises(ValueError, match=r"3 files.*give a folder"):
        result.save(tmp_path / "one.png")


def test_the_only_file_takes_the_name_it_is_given(tmp_path):
    path = tmp_path / "new" / "chart.png"
    assert text_result("old").save(path) == [path] and path.read_text() == "old"
    assert McpToolResult([IMAGE]).save(str(path)) == [path] and path.read_bytes() == PNG


@pytest.mark.parametrize(
    "uri",
    [
        "../../up",
        "/etc/up",
        "file:///a/..%2F..%2Fup",
        "a://b/..",
        "..\\..\\up",
        "",
        ".bashrc",
        "nul",
        "C:x",
        "a\0b\n",
        "é" * 999,
        None,
    ],
)
def test_a_servers_name_stays_in_the_folder(tmp_path, uri):
    folder = tmp_path / "a" / "b"
    [path] = McpToolResult([embedded(uri)]).save(folder)
    assert [it for it in tmp_path.rglob("*") if it.is_file()] == [path]
    assert path.parent == folder and path.name[0] != "."


def test_a_servers_name_replaces_nothing_and_follows_no_link(tmp_path):
    folder = tmp_path / "out"
    folder.mkdir()
    (folder / "mcp.json").write_text("mine")
    (folder / "link.txt").symlink_to(tmp_path / "outside")
    paths = McpToolResult([embedded("a://b/mcp.json"), embedded("a://b/link.txt")]).save(folder)
    assert [path.name for path in paths] == ["mcp-2.json", "link-2.txt"]
    assert (folder / "mcp.json").read_text() == "mine" and not (tmp_path / "outside").exists()


def test_what_cannot_be_saved_says_why(tmp_path):
    with pytest.raises(ValueError, match="not valid base64"):
        McpToolResult([IMAGE | {"data": "!"}]).save(tmp_path)
    with pytest.raises(ValueError, match="read_resource"):
        McpToolResult([{"type": "text", "text": "See"}, {"type": "resource_link", "uri": "a://b"}]).save(tmp_path)
    assert not list(tmp_path.iterdir())
