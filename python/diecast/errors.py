"""The exceptions that the package raises."""


class ExportError(Exception):
    """A model could not be exported. The message gives the place and the cause."""
