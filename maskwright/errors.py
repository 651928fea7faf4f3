"""The failures that a command reports without a traceback."""


class UserError(Exception):
    """Something the user can mend. The message names the cause and the remedy."""


class Diverged(UserError):
    """Training reached numbers that are not finite."""


class Interrupted(Exception):
    """A signal stopped training, and a checkpoint was saved first."""
