"""How much the endpoints take on."""

import dataclasses

MAX_BODY_SIZE = 256 << 20
MAX_REQUESTS = 1024
IDLE_TIMEOUT = 75.0
MAX_RANK = 32
MAX_NAMES = 1 << 12
MIN_VALUES = 1 << 22
# More bytes than this are converted value by value on a thread, so that the event loop goes on.
MAX_INLINE = 1 << 16


@dataclasses.dataclass
class Limits:
    """The keywords of `Endpoints`, and what follows from them."""

    max_body_size: int = MAX_BODY_SIZE
    max_requests: int = MAX_REQUESTS
    max_buffer_size: int | None = None
    idle_timeout: float = IDLE_TIMEOUT

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if value is not None and not value > 0:
                raise ValueError(f"{name} must be more than 0, not {value!r}")
        self.buffer_size = self.max_buffer_size or 4 * max(self.max_body_size, MAX_BODY_SIZE)
        # Decoding takes a Python object for each, which is many times the size of its text.
        self.max_values = max(self.max_body_size // 16, MIN_VALUES)
