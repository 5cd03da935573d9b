"""The exceptions of a compiled model."""


class RunError(Exception):
    """A library could not be loaded, its inputs are wrong, or a check in the model failed."""


class RunCancelledError(RunError):
    """The run's `Cancellation` was cancelled."""
