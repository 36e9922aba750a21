import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.web.plant import leak, raise_incident, running
from vocsense_core.errors import VocsenseError
from vocsense_gateway.site import Site
from vocsense_gateway.web import throttle
from vocsense_gateway.web.accounts import Accounts
from vocsense_gateway.web.app import LARGEST_BODY_BYTES
from vocsense_gateway.web.server import WebServer

PASSWORD = "correct horse battery"
OPEN_TO_ALL = {("get", "/healthz"), ("post", "/api/session"), ("delete", "/api/session")}


def add_user(vocsense, plant, name, role):
    vocsense("gateway", "user", "add", plant.site.folder, name, "--role", role, input=f"{PASSWORD}\r\n")


def log_in(client, name, password=PASSWORD):
    return client.post("/api/session", json={"name": name, "password": password})


def routes(client):
    paths = client.get("/openapi.json").json()["paths"]
    return [(method, path.format(box="east", number=1)) for path in paths for method in paths[path]]


def test_once_there_is_a_user_every_route_needs_a_login(bare, client_of, vocsense):
    client = client_of(bare)
    assert client.get("/api/site").json()["visitor"] == {"name": None, "role": "operator"}
    add_user(vocsense, bare, "day", "viewer")
    guarded = set(routes(client)) - OPEN_TO_ALL
    assert len(guarded) > 25
    for method, path in guarded:
        assert client.request(method, path).status_code == 401, path


def test_a_viewer_changes_nothing_and_an_operator_signs_what_they_do(bare, client_of, vocsense):
    number = raise_incident(bare).id
    add_user(vocsense, bare, "wall", "viewer")
    add_user(vocsense, bare, "night", "operator")
    viewer, operator = client_of(bare), client_of(bare)
    assert log_in(viewer, "wall").status_code == log_in(operator, "Night ").status_code == 204
    assert viewer.get("/api/incidents").status_code == 200
    changes = [route for route in routes(viewer) if route[0] != "get" and route not in OPEN_TO_ALL]
    assert len(changes) == 4
    for method, path in changes:
        assert viewer.request(method, path, json={"note": "x", "hours": 1}).status_code == 403
    answer = operator.post(f"/api/incidents/{number}/acknowledge", json={"note": "On it.", "name": "wall"})
    assert answer.status_code == 204
    assert leak(bare).acknowledged_by == "wall (night)"


@pytest.mark.parametrize("ending", ["logout", "password", "role", "remove"])
def test_a_session_ends(bare, client_of, vocsense, ending):
    add_user(vocsense, bare, "day", "operator")
    add_user(vocsense, bare, "other", "viewer")
    client = client_of(bare)
    cookie = log_in(client, "day").headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=strict" in cookie
    copy = client_of(bare, headers={"cookie": cookie.partition(";")[0]})
    assert copy.get("/api/status").status_code == 200
    if ending == "logout":
        client.delete("/api/session")
    else:
        more = ["viewer"] if ending == "role" else []
        vocsense("gateway", "user", ending, bare.site.folder, "day", *more, input="another long password\n")
    assert copy.get("/api/status").status_code == 401


def test_a_session_lives_while_it_is_used(bare):
    accounts = Accounts(bare.store)
    accounts.add_user("day", "viewer", PASSWORD, "test")
    session = accounts.log_in("day", PASSWORD, 0, life_s=100)
    assert [bool(accounts.user_of(session, now, 100)) for now in (90, 180, 281)] == [True, True, False]


def test_a_token_has_its_role_until_it_is_removed_and_no_secret_is_stored(bare, client_of, vocsense):
    folder, number = bare.site.folder, raise_incident(bare).id
    add_user(vocsense, bare, "day", "viewer")
    token = vocsense("gateway", "token", "add", folder, "prometheus").stdout.strip()
    client = client_of(bare, headers={"authorization": f"Bearer {token}"})
    assert client.get("/metrics").status_code == 200
    assert client.post(f"/api/incidents/{number}/notes", json={"note": "x"}).status_code == 403
    assert vocsense("gateway", "token", "list", folder).stdout == "prometheus\tviewer\n"
    stored = b"".join(path.read_bytes() for path in folder.iterdir() if path.is_file())
    assert b"$argon2id$" in stored
    assert token.encode() not in stored
    assert PASSWORD.encode() not in stored
    vocsense("gateway", "token", "remove", folder, "prometheus")
    assert client.get("/metrics").status_code == 401
    assert {"user added", "token added", "token removed"} <= {
        one.action for one in bare.store.audit.entries()
    }


def test_commands_refuse_with_the_cause(bare, vocsense):
    add_user(vocsense, bare, "day", "viewer")
    for words, typed, cause in [
        (["add", "DAY"], PASSWORD, "already a user named day"),
        (["add", "night"], "short", "12 to 256 characters"),
        (["add", "two words"], PASSWORD, "not a usable name"),
        (["remove", "nobody"], "", "no user named nobody"),
    ]:
        assert (
            cause
            in vocsense("gateway", "user", words[0], bare.site.folder, words[1], input=typed, status=1).output
        )
    assert vocsense("gateway", "user", "list", bare.site.folder).stdout == "day\tviewer\n"


def test_repeated_failures_hold_up_even_the_right_password(bare, client_of, vocsense, monkeypatch):
    monkeypatch.setattr(throttle, "FIRST_WAIT_S", 600)
    add_user(vocsense, bare, "day", "viewer")
    client = client_of(bare)
    refusals = {
        log_in(client, name, "wrong").text for name in ["nobody", "\0"] + ["day"] * throttle.FREE_TRIES
    }
    assert refusals == {'{"detail":"Wrong name or password."}'}
    answer = log_in(client, "day")
    assert answer.status_code == 429
    assert int(answer.headers["retry-after"]) > 0


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "elsewhere.example"},
        {"host": "localhost.elsewhere.example"},
        {"host": "[broken"},
        {"origin": "https://elsewhere.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
    ],
    ids=str,
)
def test_another_site_can_neither_read_nor_change(plant, client_of, headers):
    client = client_of(plant, headers=headers)
    change = client.post(f"/api/incidents/{leak(plant).id}/acknowledge", json={"name": "x", "note": "x"})
    assert client.get("/api/boxes").status_code == change.status_code == 403
    assert leak(plant).state == "unacknowledged"


def test_a_link_from_elsewhere_opens_the_page_but_it_cannot_be_framed(plant, client_of):
    answer = client_of(plant).get("/", headers={"sec-fetch-site": "cross-site"})
    assert answer.status_code == 200
    assert "frame-ancestors 'none'" in answer.headers["content-security-policy"]
    assert "script-src 'self';" in answer.headers["content-security-policy"]


def test_what_a_proxy_passes_on_needs_a_login(bare, client_of):
    answer = client_of(bare).get("/api/status", headers={"x-forwarded-for": "192.0.2.1"})
    assert answer.status_code == 401
    assert "vocsense gateway user add" in answer.text


def test_a_body_past_the_limit_is_refused(bare, client_of):
    assert log_in(client_of(bare), "day", "x" * LARGEST_BODY_BYTES).status_code == 413


@pytest.mark.parametrize(
    ("web", "cause"),
    [
        ({"host": "0.0.0.0"}, "needs a TLS"),
        ({"host": "0.0.0.0", "certificate": "a", "key": "b"}, "needs the `names`"),
        ({"certificate": "a"}, "needed together"),
        ({"names": ["https://gateway.example"]}, "bare host name"),
        ({"tiles": "https://tiles.example/map.png"}, "must look like"),
    ],
)
def test_unsafe_settings_are_refused(tmp_path, web, cause):
    with pytest.raises(VocsenseError, match=cause):
        Site.create(tmp_path, web=web)


def write_certificate(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    period = now - timedelta(days=1), now + timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *period)
    names = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    pem = serialization.Encoding.PEM
    (folder / "web.crt").write_bytes(
        builder.add_extension(names, False).sign(key, hashes.SHA256()).public_bytes(pem)
    )
    (folder / "web.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )


def test_a_named_gateway_speaks_tls_and_lets_nobody_in_without_a_login(tmp_path, client_of, vocsense):
    write_certificate(tmp_path)
    web = {"certificate": "web.crt", "key": "web.key", "names": ["127.0.0.1", "gateway.example"]}
    with running(tmp_path, web=web) as plant:
        assert plant.url.startswith("https://127.0.0.1:")
        client = client_of(plant, verify=ssl.create_default_context(cafile=tmp_path / "web.crt"))
        assert client.get("/api/status").status_code == 401
        add_user(vocsense, plant, "day", "viewer")
        assert "Secure" in log_in(client, "day").headers["set-cookie"]
        assert client.get("/api/status").status_code == 200
        assert client.get("/", headers={"host": "gateway.example"}).status_code == 200


def test_a_start_that_fails_says_why(bare, tmp_path):
    with pytest.raises(VocsenseError, match=r"cannot listen .* in use"):
        WebServer(bare.site, bare.store, port=int(bare.url.rpartition(":")[2])).start()
    site = Site.create(tmp_path / "other", web={"certificate": "web.crt", "key": "web.key"})
    with pytest.raises(VocsenseError, match="No such file"):
        WebServer(site, bare.store)
    write_certificate(site.folder)
    (site.folder / "web.key").write_text("not a key")
    with pytest.raises(VocsenseError, match="not a matching PEM pair"):
        WebServer(site, bare.store)
