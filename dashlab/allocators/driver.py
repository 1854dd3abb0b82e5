"""The other side of an allocator: a driver that hands out addresses up to a capacity, and logs every call."""

from dashlab.records.placement import Action, AllocatorChoice, DriverCall, Placement

PoolKey = tuple[int, int, bool]  # stream, private pool, small


def driver_capacity(choice: AllocatorChoice) -> int | None:
    """The caching allocator applies a memory fraction itself. To the others it is just a smaller device."""
    fraction = 1 if choice.allocator == "caching" else choice.memory_fraction
    return choice.capacity_bytes and int(choice.capacity_bytes * fraction)


class Driver:
    """Addresses go downward from 0 and are never reused. On real GPUs most new segments lie below the last."""

    def __init__(self, capacity_bytes: int | None) -> None:
        self.capacity_bytes = capacity_bytes
        self.reserved_bytes = 0
        self.moment = 0
        self.calls: list[DriverCall] = []
        self.retries: list[int] = []
        self._lowest_address = 0

    def has_room(self, size: int) -> bool:
        return self.capacity_bytes is None or self.reserved_bytes + size <= self.capacity_bytes

    def take_addresses(self, size: int) -> int:
        self._lowest_address -= size
        return self._lowest_address

    def malloc(self, size: int, key: PoolKey) -> int | None:
        if not self.has_room(size):
            return None
        address = self.take_addresses(size)
        self.log(Action.SEGMENT_ALLOC, address, size, key)
        return address

    def free(self, address: int, size: int, key: PoolKey) -> None:
        self.log(Action.SEGMENT_FREE, address, size, key)

    def map(self, address: int, size: int, key: PoolKey) -> bool:
        if not self.has_room(size):
            return False
        self.log(Action.SEGMENT_MAP, address, size, key)
        return True

    def unmap(self, address: int, size: int, key: PoolKey) -> None:
        self.log(Action.SEGMENT_UNMAP, address, size, key)

    def note_retry(self) -> None:
        self.retries.append(self.moment)

    def log(self, action: int, address: int, size: int, key: PoolKey) -> None:
        self.reserved_bytes += size if action in (Action.SEGMENT_ALLOC, Action.SEGMENT_MAP) else -size
        stream, pool, small = key
        call = DriverCall(self.moment, action, address=address, size=size, stream=stream, pool=pool, small=small)
        self.calls.append(call)


class RecordedDriver(Driver):
    """Answers as the driver of a recording did, so that the allocator's own choices can be checked against it.

    Other processes change how much room a real device has, so refusals follow the recording, not one capacity.
    """

    def __init__(self, recorded: Placement, failure_moments: set[int]) -> None:
        super().__init__(recorded.choice.capacity_bytes)
        acquired = [recorded.driver.moment[recorded.acquisitions], recorded.driver.address[recorded.acquisitions]]
        # Of several calls at one moment, the first gives the address.
        self._address_at = dict(zip(*(column[::-1].tolist() for column in acquired), strict=True))
        self._retry_moments = set(recorded.retries.tolist())
        self._failure_moments = failure_moments
        self._reserved_after = dict(
            zip(recorded.driver.moment.tolist(), recorded.driver.change.cumsum().tolist(), strict=True)
        )

    def has_room(self, size: int) -> bool:
        if self.moment in self._retry_moments:
            return self.reserved_bytes + size <= self._reserved_after.get(self.moment, 0)
        return self.moment not in self._failure_moments

    def take_addresses(self, size: int) -> int:
        return self._address_at.pop(self.moment, None) or super().take_addresses(size)
