"""The daemon's end of the control socket, with a thread for each connection."""

import select
import socketserver
from contextlib import suppress

import msgspec

from vocsense_core.errors import VocsenseError
from vocsense_core.wire import MAX_MODEL_BYTES
from vocsense_edge import control
from vocsense_edge.box import Box

_LONGEST_LINE = 2 * MAX_MODEL_BYTES


class ControlServer(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self, box: Box) -> None:
        self.box = box
        # One may be left by a power cut; the box's lock shows that it is unused.
        box.folder.socket.unlink(missing_ok=True)
        with control.socket_address(box.folder) as address:
            super().__init__(address, _Handler)
        box.folder.socket.chmod(0o660)


class _Handler(socketserver.StreamRequestHandler):
    server: ControlServer

    def handle(self) -> None:
        with suppress(ConnectionError):
            try:
                self._serve()
            except VocsenseError as error:
                self._send(control.Refusal(text=str(error)))
            except msgspec.DecodeError as error:
                self._send(control.Refusal(text=f"The daemon cannot read the request ({error}): restart it."))

    def _serve(self) -> None:
        command = self._receive()
        if isinstance(command, control.Request):
            self._guide(command)
        elif command is not None and not isinstance(command, control.Proceed):
            self._send(self.server.box.carry_out(command))

    def _guide(self, request: control.Request) -> None:
        box = self.server.box
        procedure = box.begin(request)
        try:
            while True:
                while procedure.updates:
                    self._send(update := procedure.updates.popleft())
                    if isinstance(update, control.Finished):
                        return
                if select.select([self.connection], [], [], 0.1)[0]:
                    if not isinstance(self._receive(), control.Proceed):
                        return
                    box.proceed(procedure)
        finally:
            box.abandon(procedure, "It was ended at the terminal, or the connection dropped.")

    def _receive(self) -> control.Command | None:
        line = self.rfile.readline(_LONGEST_LINE)
        return msgspec.json.decode(line, type=control.Command) if line else None

    def _send(self, reply: control.Reply) -> None:
        self.wfile.write(control.encode(reply))
