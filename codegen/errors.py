"""The generator's one exception."""


class CodegenError(Exception):
    """A problem with the generator's input, worded for the person who ran it."""
