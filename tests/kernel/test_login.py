"""Signing in from a notebook that draws no widgets."""

from support.notebook import Notebook
from support.servers import guarded

LOGIN = "%codemode servers login tracker --no-browser"


def test_a_wrong_address_is_asked_for_again_and_giving_up_is_no_error(project):
    with guarded() as issuer, Notebook(project.write({"tracker": {"url": issuer.url}})) as person:
        cell = person.run(LOGIN, answers=["not an address"])
        assert f"{issuer.base}/authorize" in str(cell.of("display_data"))
        assert (len(cell.prompts), cell.reply["status"]) == (2, "ok")
        assert "Not signed in to tracker yet" in cell.stream("stdout")
