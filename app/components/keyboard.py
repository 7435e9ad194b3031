"""The keyboard component: it shows one example at a time, and a key gives a verdict on it.

The browser (assets/keyboard.js) holds the next examples, and sends each verdict with its example's id. Both travel over
the HTTP routes below, because Streamlit's reruns wait for one another, and drop the events of a dialog that has closed.
"""

import secrets
import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol
from weakref import WeakValueDictionary

import streamlit as st
from pydantic import BaseModel, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from traindeck.core.errors import UserError, describe_error

from . import elements

_MAX_QUEUE_COUNT = 50
_EXPIRED_MESSAGE = "The dashboard's session has ended. Reload the page."


@dataclass(frozen=True)
class Action:
    """A verdict that the user can give. `name` is what `ExampleQueue.apply_action` receives."""

    name: str
    label: str
    key: str = ""
    """One character, other than the component's own: U (undo), N (next), P (previous) and / (search)."""
    advances: bool = True
    in_menu: bool = False
    toggles: bool = False
    """Whether giving it twice in a row reverses it. Any other action is then given only once."""


@dataclass(frozen=True)
class Card:
    """One example, as the browser holds it."""

    example_id: str
    name: str
    html: str
    """Its `data-slot="verdict"` element receives `verdict_html`, and later that of each `Receipt`."""
    verdict_html: str
    slots: Sequence[str] = ()
    """Its `data-slot` elements that `ExampleQueue.render_slot` fills, in this order, while it is on screen."""


@dataclass(frozen=True)
class Receipt:
    """The confirmation of a stored verdict, or of an undo."""

    message: str
    verdict_html: str
    undo: Callable[[], Receipt] | None = None


class ExampleQueue(Protocol):
    """An ordered list of examples. Its methods run outside Streamlit's script, so they cannot read the tab's state."""

    id: str
    """Equal for two queues only if they show the same examples and predictions, in the same order."""
    actions: Sequence[Action]
    search_label: str
    search_actions: Sequence[Action]
    """The actions that the user chooses by typing a part of their label."""
    number_action: Action | None
    """In place of `search_actions`: an action to whose name and label the number that the user types is appended."""

    def __len__(self) -> int: ...

    def get_example_id(self, position: int) -> str: ...

    def render_cards(self, positions: Sequence[int]) -> list[Card]: ...

    def render_slot(self, position: int, slot: str) -> str: ...

    def apply_action(self, position: int, action: str) -> Receipt: ...


class _Verdict(BaseModel):
    sequence: int
    queue_id: str
    position: int
    example_id: str
    action: str = ""
    undoes: int | None = None
    """The `sequence` of the verdict to undo, in place of an `action`."""


class _Message(BaseModel):
    """A request's body. It has `verdicts`, or else a `queue_id` with `positions` and perhaps a `slot`."""

    verdicts: list[_Verdict] = []
    queue_id: str = ""
    positions: list[int] = []
    slot: str = ""


@dataclass
class _Session:
    """The component's server-side state for one browser tab."""

    address: str = field(default_factory=secrets.token_urlsafe)
    queues: dict[str, ExampleQueue] = field(default_factory=dict)
    move_callbacks: dict[str, Callable[[int], None]] = field(default_factory=dict)
    results: dict[int, Receipt | str] = field(default_factory=dict)
    """By `sequence`: the receipt of each verdict, or its error message."""
    lock: threading.Lock = field(default_factory=threading.Lock)

    def add_queue(self, queue: ExampleQueue, on_move: Callable[[int], None]) -> None:
        self.move_callbacks.pop(queue.id, None)
        self.queues[queue.id], self.move_callbacks[queue.id] = queue, on_move
        for queue_id in list(self.move_callbacks)[:-_MAX_QUEUE_COUNT]:
            del self.queues[queue_id], self.move_callbacks[queue_id]

    def get_queue(self, queue_id: str, positions: Sequence[int]) -> ExampleQueue:
        queue = self.queues.get(queue_id)
        if queue is None or not all(0 <= position < len(queue) for position in positions):
            raise UserError("This list of examples is no longer open. Reload the page.")
        return queue

    def store_verdict(self, verdict: _Verdict) -> dict[str, str]:
        """Apply `verdict` once, however often the browser sends it, and return the reply."""
        with self.lock:
            if verdict.sequence not in self.results:
                try:
                    self.results[verdict.sequence] = self._apply_verdict(verdict)
                except (UserError, OSError) as error:
                    self.results[verdict.sequence] = describe_error(error)
            result = self.results[verdict.sequence]
        if isinstance(result, str):
            return {"error": result}
        return {"message": result.message, "verdict_html": result.verdict_html}

    def _apply_verdict(self, verdict: _Verdict) -> Receipt:
        if verdict.undoes is not None:
            receipt = self.results.get(verdict.undoes)
            if not isinstance(receipt, Receipt) or receipt.undo is None:
                raise UserError("The verdict to undo was never stored.")
            return receipt.undo()
        queue = self.get_queue(verdict.queue_id, [verdict.position])
        if queue.get_example_id(verdict.position) != verdict.example_id:
            raise UserError("The examples have changed since this one was shown. Reload the page.")
        is_number = queue.number_action and verdict.action.startswith(queue.number_action.name)
        if not is_number and verdict.action not in {action.name for action in (*queue.actions, *queue.search_actions)}:
            raise UserError(f"Unknown action: {verdict.action}.")
        return queue.apply_action(verdict.position, verdict.action)

    def handle_message(self, message: _Message) -> list[Any]:
        """Return one reply for each of the message's verdicts or positions."""
        if message.verdicts:
            return [self.store_verdict(verdict) for verdict in message.verdicts]
        queue = self.get_queue(message.queue_id, message.positions)
        if message.slot:
            return [queue.render_slot(position, message.slot) for position in message.positions]
        return [asdict(card) for card in queue.render_cards(message.positions)]


_sessions: WeakValueDictionary[str, _Session] = WeakValueDictionary()


def show_queue(queue: ExampleQueue, position: int, on_move: Callable[[int], None]) -> None:
    """Show `queue` at `position`.

    `on_move` receives each position that the user moves to. An undo can return to a queue that the same page showed
    earlier: that queue's `on_move` is then called, and must make the page show that queue again.
    """
    session: _Session = st.session_state.setdefault("keyboard_session", _Session())
    _sessions[session.address] = session
    session.add_queue(queue, on_move)

    def handle_move(report: str) -> None:
        queue_id, _, new_position = report.rpartition(":")
        if callback := session.move_callbacks.get(queue_id):
            callback(int(new_position))

    data = {
        "url": f"/keyboard/{session.address}",
        "page": st.session_state.page,
        "position": position,
        "queue": {
            "id": queue.id,
            "length": len(queue),
            "actions": [asdict(action) for action in queue.actions],
            "search_label": queue.search_label,
            "search_actions": [asdict(action) for action in queue.search_actions],
            "number_action": queue.number_action and asdict(queue.number_action),
        },
    }
    elements.mount("keyboard", "keyboard", data, handle_move)


async def _handle_request(request: Request) -> Response:
    if (session := _sessions.get(request.path_params["address"])) is None:
        return PlainTextResponse(_EXPIRED_MESSAGE, 404)
    try:
        message = _Message.model_validate_json(await request.body())
        return JSONResponse(await run_in_threadpool(session.handle_message, message))
    except (UserError, OSError, ValidationError) as error:
        return PlainTextResponse(describe_error(error), 409)


ROUTE = Route("/keyboard/{address}", _handle_request, methods=["POST"])
