"""Checks of the certificate and of the connection to the broker."""

from vocsense_core.errors import VocsenseError
from vocsense_core.times import DAY_S
from vocsense_edge import certificate
from vocsense_edge.config import BoxConfig
from vocsense_edge.delivery.uplink import box_tls, open_link
from vocsense_edge.doctor.findings import Finding
from vocsense_edge.folder import BoxFolder
from vocsense_edge.status import day

_WARN_DAYS = 30


def check_certificate(folder: BoxFolder, config: BoxConfig, now: float | None) -> Finding:
    """`now` is None while the clock cannot be believed."""
    if not config.uplink.tls:
        if config.uplink.allow_plain_text:
            return Finding(
                "warn", "certificate", "there is none, so readings travel in the clear", _enrol(config)
            )
        return Finding("ok", "certificate", "none is needed on loopback")
    try:
        box_tls(folder)
    except VocsenseError as error:
        return Finding("FAIL", "certificate", str(error).rstrip("."), _enrol(config))
    expiry_ms = certificate.expiry_ms(folder)
    if expiry_ms is None:
        return Finding("FAIL", "certificate", "the site's authority did not sign it", _enrol(config))
    if now is not None and now * 1000 > expiry_ms:
        return Finding("FAIL", "certificate", f"it expired on {day(expiry_ms)}", _enrol(config))
    text = f"it expires on {day(expiry_ms)}"
    if now is not None and (now + _WARN_DAYS * DAY_S) * 1000 > expiry_ms:
        return Finding("warn", "certificate", text, "Run `vocsense gateway renew` at the site.")
    return Finding("ok", "certificate", text)


def try_broker(folder: BoxFolder, config: BoxConfig, now: float | None) -> str:
    """Connect and subscribe once, sending nothing. Gives what went wrong, if anything did."""
    link = open_link(folder, config, lambda: now)
    untried = link.problem
    try:
        while link.problem == untried:  # the link has its own time limit
            link.pump(0.2)
        return link.problem
    finally:
        link.close()


def judge_broker(config: BoxConfig, problem: str) -> Finding:
    place = f"{config.uplink.host}:{config.uplink.port}"
    if not problem:
        return Finding("ok", "broker", f"{place} accepts this box")
    if "acknowledg" in problem:
        remedy = "Start the gateway at the site, and check that this box has not been revoked."
    elif "certificate" in problem or "TLS" in problem:
        remedy = (
            f"Check that the broker is this site's, and that the box has not been revoked. {_enrol(config)}"
        )
    else:
        remedy = (
            "Check the network, host and port in box.toml, the site's firewall, and that its broker runs."
        )
    return Finding("FAIL", "broker", f"{place}: {problem}", remedy)


def _enrol(config: BoxConfig) -> str:
    return (
        f"Enrol {config.box} with `vocsense gateway enroll`, and give the file to `vocsense edge init` here."
    )
