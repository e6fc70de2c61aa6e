"""The exceptions that the package raises, and its warning."""


class Error(Exception):
    """The base of Diecast's exceptions. The message gives the place and the cause."""


class ExportError(Error):
    """A model could not be exported."""


class CompileError(Error):
    """The compiler refused a model, a policy or an option."""


class RunError(Error):
    """A compiled model refused its weights or inputs, or failed as it ran."""


class TransferError(Error):
    """A manifest was refused, or weights could not be sent, received or filled in."""


class DiecastWarning(UserWarning):
    """A warning of the compiler or the runtime. Its code ends the message, in brackets."""
