"""How many of the machine's cores one worker may use. Nothing here loads torch."""

# With fewer helpers a GPU would wait for photos on a first run, and more would only take memory.
_MOST_DECODERS = 10


def usable_cores() -> int:
    """Count the cores that this process's affinity, its container's quota and `core_limit` leave it."""
    from joblib import cpu_count

    return cpu_count()


def core_limit(cores: int) -> dict[str, str]:
    """Give the environment under which a process counts no more than this many cores."""
    return {"LOKY_MAX_CPU_COUNT": str(max(1, cores))}


def decoder_count(cores: int) -> int:
    """Leave one core to the thread that drives the device. A second decoder works while the first waits for a disk."""
    return max(2, min(cores - 1, _MOST_DECODERS))
