"""A cache for what is computed lazily from a model, kept outside it so that it is never saved."""

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

F = TypeVar("F", bound=Callable[..., Any])


def remembered(compute: F) -> F:
    """Memoize `compute(owner, *key)` for as long as `owner` lives. Only one thread computes each result.

    A result must not refer to its owner, or neither would ever be freed.
    """
    caches: WeakKeyDictionary[Any, tuple[threading.Lock, dict[Any, Any]]] = WeakKeyDictionary()
    guard = threading.Lock()

    @wraps(compute)
    def cached(owner: Any, *key: Any) -> Any:
        with guard:
            lock, results = caches.setdefault(owner, (threading.Lock(), {}))
        with lock:
            if key not in results:
                results[key] = compute(owner, *key)
            return results[key]

    return cast(F, cached)
