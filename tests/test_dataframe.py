import json

import pytest

from codemode import McpToolResult


def text_result(*texts, structured=None):
    return McpToolResult([{"type": "text", "text": text} for text in texts], structured)


ROWS = [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]


@pytest.mark.parametrize(
    ("result", "rows"),
    [
        (text_result(json.dumps(ROWS)), ROWS),
        (text_result(*map(json.dumps, ROWS)), ROWS),
        (text_result("\n".join(map(json.dumps, ROWS))), ROWS),
        (text_result(structured={"result": ROWS}), ROWS),
        (text_result(json.dumps(ROWS), structured={"content": json.dumps(ROWS)}), ROWS),
        (text_result(structured={"data": {"total": 2, "items": ROWS, "tags": ["x"]}}), ROWS),
        (text_result(structured={"columns": ["id", "name"], "rows": [[1, "a"], [2, "b"]]}), ROWS),
        (text_result(structured={"id": [1, 2], "name": ["a", "b"]}), ROWS),
        (text_result(structured=ROWS[0]), ROWS[:1]),
        (text_result(structured={"total": 0, "items": []}), []),
        (text_result("[1, 2]"), [{"value": 1}, {"value": 2}]),
    ],
)
def test_to_frame_finds_the_table(result, rows):
    assert result.to_frame().to_dict("records") == rows


def test_to_frame_does_not_guess():
    with pytest.raises(ValueError, match="several tables: 'a', 'b'"):
        text_result(structured={"a": ROWS, "b": ROWS}).to_frame()
    with pytest.raises(ValueError, match="not JSON"):
        text_result("id,name\n1,a").to_frame()
