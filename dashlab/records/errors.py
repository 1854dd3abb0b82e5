"""Errors whose message is written for the user, and shown without a traceback."""


class DashlabError(Exception):
    pass


class InputError(DashlabError, ValueError):
    """A flag, file or model that cannot be used as given."""


class InconsistentError(InputError):
    """A recording that contradicts itself."""


class WorkerError(DashlabError):
    """A worker process crashed or passed a limit."""


class CancelledError(DashlabError):
    pass
