"""The bodies that chat services take at their webhook addresses. What people typed stays text in each."""

import html
import re
from typing import Any

from vocsense_gateway.config.alarms import Chat

_ADDRESSES: dict[Chat, str] = {
    "slack": r"hooks\.slack(-gov)?\.com/services/",
    "teams": r"[^/]+\.(logic\.azure\.\w+|(power|apps)platform\.[^/]+|webhook\.office\.com)(:\d+)?/",
    "google-chat": r"chat\.googleapis\.com/",
    "discord": r"([^/]+\.)?discord(app)?\.com/api/(v\d+/)?webhooks/[^/]+/[^/]+/?$",
    "mattermost": r"[^?]+/hooks/[a-z0-9]{26}/?$",
}
_MARKUP = re.compile(r"<(?=[\w!@#/])|(?<!\w)@(?=\w)|\](?=\()")  # what opens a mention or a disguised link


def chat_at(url: str) -> Chat | None:
    address = url.partition("://")[2]
    return next((chat for chat, pattern in _ADDRESSES.items() if re.match(pattern, address, re.I)), None)


def inert(text: str) -> str:
    """The same to the eye, with a space of no width in each piece of markup."""
    return _MARKUP.sub("\\g<0>\u200b", text)


def escaped(text: str) -> str:
    """As Slack asks."""
    return inert(html.escape(text, quote=False))


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def body(chat: Chat, subject: str, details: str) -> dict[str, Any]:
    text = f"{subject}\n{details}"
    if chat == "slack":
        return {"text": escaped(cut(text, 6000)), "mrkdwn": False}
    if chat == "discord":
        return {"content": cut(inert(text), 2000), "allowed_mentions": {"parse": []}}
    if chat != "teams":
        return {"text": cut(inert(text), 4000)}
    # A text run is never read as Markdown. In JSON a character takes up to 12 of the card's 28,000 bytes.
    lines = [line for line in cut(inert(text), 1800).splitlines() if line][:40]
    runs = [
        {"type": "TextRun", "text": line, "weight": "Default" if i else "Bolder"}
        for i, line in enumerate(lines)
    ]
    blocks = [{"type": "RichTextBlock", "inlines": [run]} for run in runs]
    card = {"type": "AdaptiveCard", "version": "1.2", "body": blocks, "fallbackText": lines[0][:100]}
    return {
        "type": "message",
        "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "content": card}],
    }
