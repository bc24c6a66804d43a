"""The one exception that bad input raises."""


class TightboxError(Exception):
    """Something the user can mend. The message names the file or value, the cause and the remedy."""
