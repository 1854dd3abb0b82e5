"""Errors whose message is written for the user, and shown without a traceback."""


class DashlabError(Exception):
    pass


class InputError(DashlabError, ValueError):
    """A flag, file or model that cannot be used as given."""


class InconsistentError(InputError):
    """A recording that contradicts itself."""


class TooLargeError(InputError):
    """A real run would not fit this machine, but it can be predicted."""


class NeedsValuesError(InputError):
    """A model cannot be predicted, but it can be run for real."""


class WorkerError(DashlabError):
    """A worker process crashed or passed a limit."""


class CancelledError(DashlabError):
    pass
