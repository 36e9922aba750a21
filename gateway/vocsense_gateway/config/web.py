"""The [web] section of gateway.toml."""

from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Meta

from vocsense_core.mqtt import is_loopback
from vocsense_core.settings import Settings

TEMPLATE = """\
[web]
# The dashboard and the API. On loopback they need no login.
# host = "127.0.0.1"
# port = 8080

# Any other address needs TLS, the names that browsers will use, and a user (`vocsense gateway user add`).
# host = "0.0.0.0"
# names = ["gateway.example.org"]
# certificate = "web.crt"
# key = "web.key"
# session_days = 30      # a login ends after this long unused

# Buildings, roads and fences to draw on the map, as GeoJSON in longitude and latitude.
# outlines = "site.geojson"

# Map tiles, which the browser fetches. Without them no page calls out.
# tiles = "https://tiles.example.org/{z}/{x}/{y}.png"
# tiles_credit = "© OpenStreetMap contributors"
"""


class WebSettings(Settings, frozen=True):
    """Paths are relative to the site's folder."""

    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8080
    names: tuple[str, ...] = ()
    certificate: str = ""
    key: str = ""
    session_days: Annotated[float, Meta(gt=0, le=366)] = 30
    outlines: str = ""
    tiles: str = ""
    tiles_credit: str = ""

    def __post_init__(self) -> None:
        if bool(self.certificate) != bool(self.key):
            raise ValueError("`certificate` and `key` are needed together")
        if not is_loopback(self.host) and not self.certificate:
            raise ValueError(f"host {self.host} is not loopback, so it needs a TLS `certificate` and `key`")
        if not is_loopback(self.host) and not self.names:
            raise ValueError(f"host {self.host} is not loopback, so it needs the `names` that browsers use")
        for name in self.names:
            if not name or (set(name) & set("/*@ ")) or name.count(":") == 1:
                raise ValueError(f"{name!r} is not a bare host name or address, without scheme or port")
        if self.tiles:
            address = urlsplit(self.tiles)
            plain_host = address.netloc and not set(address.netloc) & set("{}@;, '*")
            complete = all(part in self.tiles for part in ("{z}", "{x}", "{y}"))
            if address.scheme not in ("http", "https") or not plain_host or not complete:
                raise ValueError("`tiles` must look like https://HOST/{z}/{x}/{y}.png")

    @property
    def login_required(self) -> bool:
        """With `names`, a loopback port is reached from elsewhere too, through a proxy."""
        return not all(map(is_loopback, (self.host, *self.names)))
