"""The few calls of MLX that the launcher and the stand-in voice make."""

uint8 = 1
_allocator = {"peak": 0, "cache_limit": 2**25}


def zeros(count, item_bytes):
    return count * item_bytes


def eval(size):
    _allocator["peak"] = max(_allocator["peak"], size)


def get_peak_memory():
    return _allocator["peak"]


def reset_peak_memory():
    _allocator["peak"] = 0


def set_cache_limit(limit):
    before, _allocator["cache_limit"] = _allocator["cache_limit"], limit
    return before
