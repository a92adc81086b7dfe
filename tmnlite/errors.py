"""The one error that means "the input is wrong", as opposed to "tmnlite is wrong"."""


class InputError(ValueError):
    """A mistake in a file, a setting or an argument. The message names the cause and the remedy."""
