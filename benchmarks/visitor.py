"""A visitor without a browser: speaks Streamlit's protocol over a websocket, as its front end does."""

import asyncio
import time
from typing import Any

from streamlit.proto.Alert_pb2 import Alert
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from streamlit.proto.WidgetStates_pb2 import WidgetState
from websockets.asyncio.client import ClientConnection, connect

_ANSWER_SECONDS = 120


def websocket(port: int) -> connect:
    url = f"ws://127.0.0.1:{port}/_stcore/stream"
    return connect(url, max_size=None, proxy=None, ping_interval=None, open_timeout=_ANSWER_SECONDS)


class Visitor:
    def __init__(self, socket: ClientConnection, page: str) -> None:
        self._socket, self._page, self._page_hash = socket, page, ""
        self._values: dict[str, WidgetState] = {}
        self.query = ""
        self.elements: list[tuple[str, Any, str]] = []  # of the last script run: kind, contents and fragment
        self.tabs: list[str] = []  # every label seen
        self.errors: list[str] = []
        self.seconds: list[float] = []  # from each action to the end of the script run that it caused

    def find(self, kind: str, key: str = "") -> list[Any]:
        return [found for name, found, _ in self.elements if name == kind and key in getattr(found, "id", "")]

    async def open(self) -> None:
        await self._run([], "")

    async def set(self, widget: Any, **value: Any) -> None:
        state = WidgetState(id=widget.id, **value)
        clicks = []
        if state.trigger_value:
            clicks.append(state)
        else:
            self._values[widget.id] = state
        fragment = next(fragment for _, found, fragment in self.elements if found is widget)
        await self._run(clicks, fragment)

    async def _run(self, clicks: list[WidgetState], fragment: str) -> None:
        request = BackMsg()
        state = request.rerun_script
        state.page_name, state.page_script_hash = self._page, self._page_hash
        state.query_string, state.fragment_id = self.query, fragment
        state.widget_states.widgets.extend([*self._values.values(), *clicks])
        self.elements, start = [], time.perf_counter()
        await self._socket.send(request.SerializeToString())
        async with asyncio.timeout(_ANSWER_SECONDS):
            while not self._take(ForwardMsg.FromString(await self._socket.recv(decode=False))):
                pass
        self.seconds.append(time.perf_counter() - start)

    def _take(self, message: ForwardMsg) -> bool:
        """Whether the script has finished."""
        if message.HasField("page_info_changed"):
            self.query = message.page_info_changed.query_string
        elif message.HasField("navigation"):
            self._page_hash = message.navigation.page_script_hash
        elif message.delta.add_block.HasField("tab"):
            self.tabs.append(message.delta.add_block.tab.label)
        elif kind := message.delta.new_element.WhichOneof("type"):
            element = getattr(message.delta.new_element, kind)
            self.elements.append((kind, element, message.delta.fragment_id))
            if kind == "exception" or (kind == "alert" and element.format == Alert.ERROR):
                self.errors.append(f"{self.query}: {element}")
        return message.HasField("script_finished") and message.script_finished != ForwardMsg.FINISHED_EARLY_FOR_RERUN
