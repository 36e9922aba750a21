"""MQTT topics. Each names one box, so that a broker's access rules can confine a box to its own."""

import re

from vocsense_core.errors import VocsenseError

ROOT = "vocsense"
ANY_BOX = "+"
ALARMS = f"{ROOT}/alarms"
GATEWAY = f"{ROOT}/gateway"

_BOX_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


def check_box_name(box: str) -> str:
    """A box's name is also a topic level, a file name and a certificate's subject."""
    if not _BOX_NAME.fullmatch(box):
        raise VocsenseError(
            f"{box!r} is not a box name: use up to 64 letters, digits, '-', '_' and '.', "
            "starting with a letter or digit."
        )
    return box


def records(box: str) -> str:
    return f"{ROOT}/box/{box}/records"


def acks(box: str) -> str:
    return f"{ROOT}/box/{box}/acks"


def commands(box: str) -> str:
    return f"{ROOT}/box/{box}/commands"


def box_of(topic: str) -> str:
    return topic.split("/")[2]
