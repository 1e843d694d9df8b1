"""A person's session in real JupyterLab."""

import shlex

import pytest

from support.servers import HERE, guarded, sdk_server

pytestmark = [pytest.mark.browser, pytest.mark.timeout(300)]


def test_a_person_explores_calls_answers_and_interrupts(lab):
    from playwright.sync_api import expect

    page = lab.page
    expect(lab.run("await agent.mcp.shop.tools()").locator("table")).to_contain_text("find_books")

    cell = lab.type("await agent.mcp.shop.cou")
    page.keyboard.press("Tab")
    page.locator(".jp-Completer-item", has_text="count_stock").click()
    expect(cell.locator(".cm-content")).to_have_text("await agent.mcp.shop.count_stock")
    page.keyboard.insert_text("()")
    counted = lab.run()
    expect(counted.get_by_role("progressbar")).to_have_attribute("aria-valuenow", "100")
    expect(counted).to_contain_text("37 copies of 8 titles")

    expect(lab.run("await agent.mcp.shop.stock_chart()").locator("img")).to_have_js_property("naturalWidth", 400)

    lab.type("await agent.mcp.shop.find_books(genre=")
    page.keyboard.press("Tab")
    expect(page.locator(".jp-Completer")).to_contain_text('"science fiction"')
    lab.picture("completion", height=775)
    page.locator(".jp-Completer-item", has_text="gothic").click()
    page.keyboard.press("Shift+Tab")
    expect(page.locator(".jp-Tooltip")).to_contain_text("The most that a book may cost.")
    lab.picture("help")
    page.keyboard.insert_text(")")
    expect(lab.run().locator("table")).to_contain_text("Dracula")

    expect(lab.run("await agent.mcp.shop.order(id=5)")).to_contain_text("await _question.ask()")
    asking = lab.run("await _question.ask()")
    asking.get_by_label("Delivery").select_option(label="courier")
    asking.get_by_label("Gift wrap").check()
    asking.get_by_role("button", name="Submit").click()
    expect(asking).to_contain_text("The Time Machine, by courier, gift-wrapped")

    slow = lab.run("await agent.mcp.shop.count_stock(seconds_per_title=3)")
    expect(slow.get_by_role("progressbar")).to_be_visible()
    lab.command("notebook:interrupt-kernel")
    expect(slow).to_contain_text("KeyboardInterrupt")
    expect(lab.run("agent.mcp").locator("table")).to_contain_text("connected")
    lab.picture("question")

    lab.darken()
    counted.scroll_into_view_if_needed()
    lab.picture("dark")


def test_run_all_twice_and_export(lab):
    from playwright.sync_api import expect

    page, data = lab.page, sdk_server(HERE / "data_server.py")
    add = f"%codemode servers add data -- {shlex.join([data['command'], *data['args']])}  # tables"
    setup = lab.run(f"%codemode init\n{add}\n%codemode secrets set key")
    lab.answer(setup, "Value of key", "hunter2-hunter2")
    expect(lab.run("await agent.mcp.data.export()").locator("table")).to_contain_text("00001")
    lab.run("await agent.mcp.data.report()")
    lab.run(
        "try:\n    await agent.mcp.shop.order(id=5)\nexcept McpInputRequiredError as error:\n    asked = error\n"
        "await asked.retry({asked.requests[0].id: {'action': 'accept', 'content': {'delivery': 'post'}}})"
    )
    last = lab.run("runs = globals().get('runs', 0) + 1\nprint('run', runs)")
    expect(last).to_contain_text("run 1")
    lab.command("notebook:run-all-cells")
    expect(last).to_contain_text("run 2")
    expect(setup).to_contain_text("key is stored already")
    expect(page.locator(".jp-Notebook")).to_contain_text("The Time Machine, by post")

    lab.save()
    exported = page.request.get(
        f"{page.url.partition('/lab/')[0]}/nbconvert/html/shop.ipynb", headers={"Referer": page.url}
    ).text()
    reader = page.context.browser.new_page(offline=True)
    reader.set_content(exported)
    expect(reader.locator(".jp-OutputArea img")).to_have_js_property("naturalWidth", 1)
    expect(reader.locator(".jp-OutputArea table")).to_contain_text("00001")
    assert "base64" not in reader.inner_text("body") and "hunter2" not in exported


def test_a_person_signs_in(lab):
    from playwright.sync_api import expect

    with guarded() as issuer:
        lab.run(f"%codemode servers add tracker {issuer.url}")
        expect(lab.run("await agent.mcp.tracker.write('a')")).to_contain_text("McpAuthRequiredError")
        offer = lab.run("flow = await agent.servers['tracker'].sign_in(open_browser=False)\nflow")
        waiting = lab.run("await flow.wait()\nawait agent.mcp.tracker.write('a new row')")
        with lab.page.context.expect_page() as opened:
            offer.get_by_role("link").click()
        expect(opened.value.locator("body")).to_contain_text("signed in")
        expect(waiting).to_contain_text("a new row")
