"""The panel's approvals and questions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from codemode.base.limits import MAX_OUTPUT_CHARS
from codemode.client import background
from codemode.client.asking.approval_card import ApprovalCards, Decision
from codemode.client.asking.question_card import question_card
from codemode.client.options import read_options
from codemode.client.questions import send
from codemode.client.session import Session
from codemode.display.controls.cards import Button, Card, Code, Text
from codemode.errors import McpArgumentError, McpError, McpInputRequiredError, McpNotFoundError
from codemode.values import ApprovalRequest, McpInputRequest, McpInputResponse
from codemode.wire import operations as ops
from codemode.wire.people import ListQuestions, WaitingQuestion

_MAX_QUESTIONS = 20


async def answer_as_operator(session: Session, requests: Sequence[ApprovalRequest], decision: Decision) -> None:
    """Send one decision for several approvals. Raises only if the first is no longer waiting."""
    for place, request in enumerate(requests):
        try:
            await background.muted(session.request(ops.Approve(request.id, decision.verdict, decision.reason)))
        except McpNotFoundError:
            # The first answer may have covered the others, or have ended the cell that they came from.
            if place == 0:
                raise McpNotFoundError("This is no longer waiting, so nothing was done.") from None


class WaitingPart:
    def __init__(self, session: Session, redraw: Callable[[], None]) -> None:
        self._session = session
        self._redraw = redraw
        self._approval_cards = ApprovalCards(partial(answer_as_operator, session), redraw)
        self._approvals: list[ApprovalRequest] = []
        self._questions: list[WaitingQuestion] = []
        # How the calls that were answered here have ended. Their own callers have long had their question.
        self._endings: dict[str, Card] = {}

    async def refresh(self) -> None:
        self._approvals = await self._session.request(ops.ListApprovals())
        self._questions = await self._session.request(ListQuestions())

    def cards(self) -> list[Card]:
        """Return cards for the waiting approvals and questions, and for the results of answered ones."""
        asked = [(question, request) for question in self._questions for request in question.requests]
        cards = self._approval_cards.cards(self._approvals, names_client=True)
        for question, request in asked[:_MAX_QUESTIONS]:
            title = f"{question.server}.{question.tool} asks {question.user or question.client}"
            cards.append(question_card(title, request, partial(self._answer, question, request)))
        if len(asked) > _MAX_QUESTIONS:
            cards.append(Card("more", f"{len(asked) - _MAX_QUESTIONS:,} more questions follow these", shape="row"))
        return [*cards, *self._endings.values()]

    async def _answer(self, question: WaitingQuestion, request: McpInputRequest, response: McpInputResponse) -> None:
        """Continue a waiting call with the person's answer, and show how it ended."""
        # Only a client with the same rights can continue a call.
        client = background.client_like(self._session, question.profile, question.user)
        call = {
            "server": question.server,
            "tool": question.tool,
            "method": question.method,
            "named": question.arguments,
        }
        options = read_options({"input_responses": {request.id: response}, "check": False, "on_progress": _ignore})
        try:
            result = await background.muted(send(client, call, options))
            self._show_ending(
                question, request, Text("finished", "good"), getattr(result, "text", None) or repr(result)
            )
        except McpInputRequiredError:
            pass  # It has another question, which the next refresh brings.
        except McpArgumentError:
            raise
        except McpError as error:
            self._show_ending(question, request, Text("failed", "bad"), str(error))
        finally:
            await client.close()

    def _show_ending(self, question: WaitingQuestion, request: McpInputRequest, badge: Text, text: str) -> None:
        """Add a card that shows how a call ended after its question was answered, until it is dismissed."""

        async def dismiss(entries: object) -> None:
            self._endings.pop(request.id, None)
            self._redraw()

        if len(text) > MAX_OUTPUT_CHARS:
            text = f"{text[:MAX_OUTPUT_CHARS]}\n[{len(text) - MAX_OUTPUT_CHARS:,} more characters left out]"
        title, buttons = f"{question.server}.{question.tool}", [Button("Dismiss", dismiss)]
        self._endings[request.id] = Card(f"ended {request.id}", title, badge, [Code(text)], (), buttons, "row")
        self._redraw()


def _ignore(*progress: object) -> None:
    pass
