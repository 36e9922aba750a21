"""The [fleet] section of gateway.toml."""

from typing import Annotated

from msgspec import Meta

from vocsense_core.settings import Settings

TEMPLATE = """\
[fleet]
# certificate_days = 1825        # life of the certificates that `enroll` and `renew` issue
# certificate_warning_days = 90  # an incident opens this long before one expires
"""


class FleetSettings(Settings, frozen=True):
    certificate_days: Annotated[int, Meta(ge=1, le=7300)] = 1825
    certificate_warning_days: Annotated[int, Meta(ge=1, le=7300)] = 90
