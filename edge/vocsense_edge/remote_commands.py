"""The gateway's commands. Each id is carried out once, and a repeat gets the same answer."""

import hashlib

from vocsense_core import wire
from vocsense_core.errors import VocsenseError
from vocsense_core.mqtt import Link
from vocsense_core.records import CommandResult
from vocsense_edge import certificate
from vocsense_edge.config import BoxConfig
from vocsense_edge.delivery.uplink import box_tls
from vocsense_edge.folder import BoxFolder
from vocsense_edge.journal import Journal
from vocsense_edge.model_store import ModelStore
from vocsense_edge.state import StateFile

_REMEMBERED = 100  # commands
_CUT_SHORT = "The box stopped while carrying this out: see which model its health names."


class RemoteCommands:
    def __init__(
        self,
        folder: BoxFolder,
        config: BoxConfig,
        link: Link,
        models: ModelStore,
        state: StateFile,
        journal: Journal,
    ) -> None:
        self._folder, self._box, self._link = folder, config.box, link
        self._models, self._state, self._journal = models, state, journal
        self.certificate_expires_ms = certificate.expiry_ms(folder) if config.uplink.tls else None

    def carry_out(self, command: wire.Command) -> None:
        if command.id not in self._state.current.commands:
            # Saved first, so that after a crash a rollback or an install is not run again.
            self._remember(command.id, False, _CUT_SHORT)
            try:
                self._remember(command.id, True, self._execute(command))
            except VocsenseError as error:
                self._remember(command.id, False, str(error))
        self._journal.send_now(
            CommandResult(self._journal.time_ms(), command.id, *self._state.current.commands[command.id])
        )

    def _remember(self, id_: str, succeeded: bool, text: str) -> None:
        commands = self._state.current.commands | {id_: (succeeded, text)}
        self._state.save_or_defer(commands=dict(list(commands.items())[-_REMEMBERED:]))

    def _execute(self, command: wire.Command) -> str:
        if command.version > wire.VERSION:
            raise VocsenseError(
                f"The command has format {command.version}, newer than this box's: upgrade it."
            )
        if command.kind == "rollback":
            return self._models.rollback(command.quantity)
        payload = command.payload
        if len(payload) > wire.MAX_MODEL_BYTES:
            raise VocsenseError(f"The file is over a box's limit of {wire.MAX_MODEL_BYTES} bytes.")
        if len(payload) != command.size:
            raise VocsenseError(f"The file arrived with {len(payload)} bytes, not {command.size}.")
        if hashlib.sha256(payload).hexdigest() != command.sha256:
            raise VocsenseError("The file arrived with the wrong checksum.")
        if command.kind == "install":
            return self._models.install(
                payload, "The pushed file", force=command.force, quantity=command.quantity
            )
        if self._link.tls is None:
            raise VocsenseError("This box does not use TLS.")
        now = self._journal.timekeeper.trusted_utc()
        self.certificate_expires_ms = certificate.renew(self._folder, self._box, payload, now)
        self._link.tls = box_tls(self._folder)
        return "The renewed certificate is in use from the next connection."
