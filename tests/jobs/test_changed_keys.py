"""A change to what identifies a row repeats no write."""

import pytest

from codemode import McpJobError

ROWS = [{"id": number, "email": f"{number}@example.com", "version": "a"} for number in (1, 2, 3)]
EDITED = [ROWS[0] | {"version": "b"}, *ROWS[1:]]


@pytest.fixture
def run(bank, name):
    """Charges each row once, by `tool.map`, by `agent.map`, by a plan or in a loop."""
    charge = bank.sync.mcp.bank.charge

    def arguments(row):
        return {"customer": row["id"], "invoice": row["version"]}

    def charge_row(row):
        return charge(arguments(row)).data

    def renamed(row):
        return charge_row(row)

    def with_own_key(row):
        return charge.with_options(key=f"pay-{row['id']}")(arguments(row)).data

    functions = {"function": charge_row, "renamed": renamed, "own key": with_own_key}

    def run(way, key, rows=ROWS):
        if way == "loop":
            with bank.sync.job(name):
                return ["done" for row in rows if with_own_key(row)]
        if way == "plan":
            with bank.sync.plan() as plan:
                charge.map(rows, arguments=arguments, key=key)
            return plan.apply(job=name).states
        if way == "tool":
            return charge.map(rows, arguments=arguments, key=key, job=name, return_exceptions=True).states
        return bank.sync.map(functions[way], rows, key=key, job=name, return_exceptions=True).states

    return run


@pytest.mark.parametrize("way", ["tool", "function"])
def test_a_column_that_is_added_to_the_key_sends_only_the_edited_row(run, ledger, way):
    run(way, "id")
    edited = [*ROWS[:2], ROWS[2] | {"version": "b"}]
    for _ in range(2):
        assert run(way, ["id", "version"], edited) == ["done"] * 3
    assert ledger.charged() == [1, 2, 3, 3]


@pytest.mark.parametrize("ways", [("tool", "function"), ("function", "tool")])
def test_a_map_of_the_other_kind_finds_the_rows_done(run, ledger, ways):
    for way in (*ways, ways[-1]):
        assert run(way, "id") == ["done"] * 3
    assert ledger.charged() == [1, 2, 3]


def test_an_unknown_write_stays_unknown_under_a_wider_key(run, ledger):
    ledger.plan_endings({2: [{"error": "HTTP error 504"}]})
    assert run("tool", "id") == run("tool", ["version", "id"]) == ["done", "unknown", "done"]
    assert ledger.charged() == [1, 2, 3]


@pytest.mark.parametrize("key", ["email", lambda row: row["email"].upper(), lambda row: ["second", row["email"]]])
@pytest.mark.parametrize("ways", [("tool", "tool"), ("tool", "function"), ("function", "tool"), ("function",) * 2])
def test_another_key_stops_the_run_until_it_is_accepted(run, bank, ledger, name, ways, key):
    run(ways[0], "id")
    for _ in range(2):
        with pytest.raises(McpJobError, match=r"[Kk]eep the earlier `key`"):
            run(ways[1], key)
    assert ledger.charged() == [1, 2, 3]
    bank.sync.jobs.accept(name)
    assert run(ways[1], key) == ["done"] * 3 and ledger.charged() == [1, 1, 2, 2, 3, 3]


def test_under_one_key_a_new_row_is_new_though_its_write_is_like_an_old_one(run, ledger):
    run("tool", "email")
    assert run("tool", "email", [ROWS[0] | {"email": "new@example.com"}]) == ["done"]
    assert ledger.charged() == [1, 1, 2, 3]


def test_finished_rows_do_not_pass_for_done_on_another_target(run, configure, ledger):
    run("function", "id")
    configure({"bank": ledger.bank(env={"DATABASE": "other"})})
    with pytest.raises(McpJobError, match="another place"):
        run("function", "id")


def test_an_edited_row_with_an_unknown_write_stays_unknown(run, ledger):
    ledger.plan_endings({1: [{"error": "HTTP error 504"}]})
    run("function", "id", ROWS[:1])
    assert run("function", "id", [ROWS[0] | {"version": "b"}]) == ["unknown"] and ledger.charged() == [1]


def test_a_failure_that_no_run_has_sent_again_fails_the_check(run, ledger, shared_project, name):
    ledger.plan_endings({1: [{"writes": False, "error": "No such customer"}]})
    assert run("tool", "id") == ["failed", "done", "done"]
    assert run("tool", "id", ROWS[1:]) == ["done", "done"]
    shared_project.cli("jobs", "show", name, "--check", code=1)


def test_a_key_that_only_shares_a_value_is_not_taken_for_the_same_row(run, ledger):
    run("tool", "id")
    with pytest.raises(McpJobError, match="another `key`"):
        run("tool", lambda row: ["second", row["id"]])
    with pytest.raises(McpJobError, match="another `key`"):
        run("tool", ["other", "version"], [ROWS[0] | {"other": 1}])
    assert ledger.charged() == [1, 2, 3]


@pytest.mark.parametrize("in_rows", [(False, True), (True, False)])
def test_a_call_with_its_own_key_is_found_when_a_loop_becomes_a_map(bank, ledger, name, in_rows):
    def charge(customer):
        return bank.sync.mcp.bank.charge.with_options(key=f"pay-{customer}")(customer).data

    for is_map in in_rows:
        with bank.sync.job(name):
            assert bank.sync.map(charge, [1, 2], key=int) if is_map else [charge(1), charge(2)]
    assert ledger.charged() == [1, 2]


def test_an_unknown_write_keeps_its_idempotency_key_under_a_wider_key(run, configure, ledger):
    configure({"bank": ledger.bank(contract={"charge": {"idempotencyKey": "request_id"}})})
    ledger.plan_endings({2: [{"error": "HTTP error 504"}]})
    assert "unknown" in run("tool", "id") and run("tool", ["id", "version"]) == ["done"] * 3
    assert ledger.charged() == [1, 2, 3] and len(set(ledger.lines("request"))) == 3


def test_a_row_that_cannot_be_stored_does_not_pass_for_unchanged_under_a_wider_key(run, ledger):
    row = ROWS[0] | {"handle": object()}
    run("function", "id", [row])
    with pytest.raises(McpJobError, match="Keep the earlier `key`"):
        run("function", ["id", "version"], [row | {"version": "b"}])
    assert ledger.charged() == [1]


@pytest.mark.parametrize(
    ("before", "now"),
    [
        (("tool", "id"), ("tool", ["id"])),
        (("tool", ["id"]), ("tool", "id")),
        (("plan", "id"), ("plan", ["id", "version"])),
        (("plan", "id"), ("tool", ["id", "version"])),
    ],
)
def test_the_same_columns_in_another_form_find_the_rows_done(run, ledger, before, now):
    assert run(*before) == run(*now) == ["done"] * 3 and ledger.charged() == [1, 2, 3]


@pytest.mark.parametrize(
    ("before", "now"),
    [
        (("loop", None), ("tool", "id")),
        (("loop", None), ("function", "id")),
        (("tool", "id"), ("loop", None)),
        (("plan", "id"), ("plan", "email")),
        (("function", None), ("renamed", "id")),
        (("function", "id"), ("renamed", ["id", "version"])),
        (("own key", "id"), ("function", "email")),
    ],
)
def test_the_same_writes_under_keys_of_another_kind_stop(run, bank, ledger, name, before, now):
    run(*before)
    with pytest.raises(McpJobError, match="another `key`"):
        run(*now)
    assert ledger.charged() == [1, 2, 3]
    bank.sync.jobs.accept(name)
    assert run(*now) == ["done"] * 3 and ledger.charged() == [1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize(
    ("before", "now"),
    [
        (("tool", "id"), ("function", "id")),
        (("function", "id"), ("tool", "id")),
        (("tool", ["id", "email"]), ("tool", ["email", "id"])),
        (("tool", ["id", "email"]), ("tool", "id")),
        (("function", ["id", "email"]), ("function", "id")),
    ],
)
def test_a_row_that_is_edited_while_its_map_or_key_changes_is_not_sent_again(run, ledger, before, now):
    run(*before)
    with pytest.raises(McpJobError, match='was "a", and is now "b"'):
        run(*now, EDITED)
    assert ledger.charged() == [1, 2, 3]


def test_a_run_with_the_earlier_values_moves_an_edited_row_to_its_new_map(run, ledger):
    run("tool", "id")
    with pytest.raises(McpJobError, match="earlier values"):
        run("function", "id", EDITED)
    assert run("function", "id") == run("function", "id", EDITED) == ["done"] * 3 and ledger.charged() == [1, 2, 3]


@pytest.mark.parametrize("way", ["renamed", "own key"])
def test_a_row_that_is_edited_while_its_function_is_renamed_is_held_back(run, ledger, way):
    run("function", "id")
    assert run(way, "id", EDITED) == ["failed", "done", "done"] and ledger.charged() == [1, 2, 3]


def test_a_write_that_loses_its_own_key_is_held_back(run, ledger):
    run("own key", "id")
    assert run("function", "id") == ["failed"] * 3 and ledger.charged() == [1, 2, 3]


@pytest.mark.parametrize("ways", [("tool", "id"), ("function", "id"), ("function", None)])
def test_an_edited_row_that_had_no_key_is_sent_with_a_notice(run, ledger, capsys, ways):
    way, key = ways
    rows = [row | {"version": f"v{row['id']}"} for row in ROWS]
    run(way, None, rows)
    run(way, key, [EDITED[0], *rows[1:]])
    assert "sent 1 new write, and left out 1" in capsys.readouterr().err and ledger.charged() == [1, 1, 2, 3]


def test_finished_rows_follow_a_renamed_server_and_stop_for_a_replaced_one(configure, ledger, name, capsys):
    def run(server, **entry):
        agent = configure({server: ledger.bank(**entry)}).sync
        return agent, lambda: agent.map(lambda row: getattr(agent.mcp, server).charge(row).data, [1, 2], job=name)

    run("bank")[1]()
    assert run("money")[1]().states == ["done"] * 2 and "no longer" not in capsys.readouterr().err
    agent, replaced = run("cash", env={"DATABASE": "other"})
    for _ in range(2):
        with pytest.raises(McpJobError, match="`bank`, which is gone"):
            replaced()
    agent.jobs.accept(name)
    assert replaced().states == ["done"] * 2 and ledger.charged() == [1, 2]


@pytest.mark.parametrize("second", [{"note": "suspended"}, {"invoice": "active"}])
def test_a_second_map_under_the_keys_of_the_first_does_not_pass_for_done(bank, ledger, name, capsys, second):
    def run(arguments):
        return bank.sync.mcp.bank.charge.map([1, 2, 3], arguments=arguments, key=int, job=name)

    run({"note": "active"})
    for _ in range(2):
        with pytest.raises(McpJobError, match=r'would send nothing.*`note` was "active"') as raised:
            run(second)
        assert raised.value.results.states == ["notSent"] * 3
    bank.sync.jobs.accept(name)
    assert run(second).states == ["done"] * 3 and "3 finished rows have changed" in capsys.readouterr().err
    assert ledger.charged() == [1, 2, 3]


@pytest.mark.parametrize("notes", [["a", "a", "b"], ["b", "c", "d"], ["b", "b", "b", "b"]])
def test_rows_that_were_edited_or_have_a_rest_to_send_are_no_second_map(bank, ledger, name, notes):
    for column in (["a"] * 3, notes):
        rows = [{"customer": number, "note": note} for number, note in enumerate(column)]
        assert set(bank.sync.mcp.bank.charge.map(rows, key="customer", job=name).states) == {"done"}
    assert ledger.charged() == list(range(len(notes)))


def test_a_shared_time_is_no_second_map(bank, ledger, name):
    for stamp in ("10:02:07", "10:41:55"):
        bank.sync.mcp.bank.charge.map([1, 2], arguments={"note": stamp}, key=int, job=name)
    assert ledger.charged() == [1, 2]


@pytest.mark.parametrize(("way", "old_key"), [("map", int), ("map", lambda number: ["old", number]), ("loop", int)])
def test_a_new_step_in_front_of_the_one_whose_keys_it_takes_stops_the_run(bank, ledger, name, way, old_key):
    charge = bank.sync.mcp.bank.charge

    def step(first_customer, key):
        if way == "map":
            return charge.map([1, 2], arguments=lambda number: {"customer": first_customer + number}, key=key)
        return [charge.with_options(key=str(key(number)))(first_customer + number) for number in (1, 2)]

    def run(*steps):
        with bank.sync.job(name):
            for first_customer, key in steps:
                step(first_customer, key)

    run((0, int))
    with pytest.raises(McpJobError, match="passed for an edited row and was not sent"):
        run((10, int), (0, old_key))
    assert ledger.charged() == [1, 2]
    for _ in range(2):
        run((10, lambda number: ["new", number]), (0, int))
    assert ledger.charged() == [1, 2, 11, 12]


def test_a_new_row_may_have_the_write_that_an_edited_one_had(bank, ledger, name):
    for rows in ([{"id": 1, "to": 7}], [{"id": 1, "to": 8}, {"id": 2, "to": 7}]):
        bank.sync.mcp.bank.charge.map(rows, arguments=lambda row: {"customer": row["to"]}, key="id", job=name)
    assert ledger.charged() == [7, 7]
