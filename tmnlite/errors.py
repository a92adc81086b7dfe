"""What users are told: notices, and the one error that means "the input is wrong"."""

import logging

log = logging.getLogger("tmnlite")


class InputError(ValueError):
    """A mistake in a file, a setting or an argument. The message names the cause and the remedy."""
