"""The exceptions for errors that are shown to users."""


class VocsenseError(Exception):
    """A failure whose message is one sentence that names the cause; commands print it without a traceback."""


class NotFound(VocsenseError):
    """A name or number that the user gave stands for nothing."""
