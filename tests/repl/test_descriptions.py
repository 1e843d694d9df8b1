"""What a model reads before its first call."""

import itertools
import json

import pytest

from codemode.repl import descriptions


@pytest.mark.parametrize("facts", list(itertools.product([False, True], repeat=4)))
def test_all_fixed_context_is_under_2600_characters(facts):
    roster = "x" * descriptions.ROSTER_CHARS
    tools = [tool.to_dict() for tool in descriptions.definitions(descriptions.Setting(*facts), roster)]
    listed = [{key: value for key, value in tool.items() if value is not None} for tool in tools]
    assert len(descriptions.instructions(roster)) + len(json.dumps(listed, separators=(",", ":"))) < 2600


def test_execute_names_jobs_plans_and_parse():
    _, execute = descriptions.definitions(descriptions.Setting(keeps_files=False), "")
    assert all(words in execute.description for words in ('job="name"', "agent.map(", "agent.plan()", "r.parse()"))
