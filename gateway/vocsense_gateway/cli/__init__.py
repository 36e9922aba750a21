"""`vocsense gateway`. Each command parses its arguments, calls a lower layer and prints."""

import click

from vocsense_core.commands import LazyGroup

_COMMANDS = {
    "site": "init run backup restore set_aside",
    "tables": "import_ export",
    "fleet": "enroll revoke renew move push rollback recalibrate follow",
    "forecasts": "deploy",
    "alarms": "test_alarm",
    "reports": "flag report audit certificate",
    "questions": "complaint coverage",
    "accounts": "user token",
}


@click.group(
    cls=LazyGroup,
    extra="gateway",
    lazy={
        name.rstrip("_").replace("_", "-"): f"{__name__}.{module}:{name}"
        for module, names in _COMMANDS.items()
        for name in names.split()
    },
)
def gateway() -> None:
    """The control room: store, alarms, forecasts and dashboard."""
