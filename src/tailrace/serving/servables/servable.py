"""One loaded version of a model, as requests see it."""

import weakref
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

from tailrace.core.caches import BoundedCache
from tailrace.core.process import background
from tailrace.formats.tensors import decode_shape
from tailrace.runtime.jit.tiering import TieringPolicy
from tailrace.serving.config_files import read_model_batching
from tailrace.serving.servables import opening
from tailrace.serving.servables.endpoint import Endpoint, Input, Names, Prepared, prepare
from tailrace.serving.servables.warm_up import warm_up
from tailrace.serving.settings import Loading

# Clients choose the outputs, and the order of the keys.
_MOST_LATE_ENDPOINTS = 32
_MOST_PLANS = 256

_loaded: "weakref.WeakSet[Servable]" = weakref.WeakSet()


class Servable:
    """It is loaded and warm. A request keeps it alive just by holding it, and nothing in it refers back."""

    def __init__(self, name: str, version: int, path: str, loading: Loading) -> None:
        self.name, self.version = name, version
        self.checks_method_names = loading.checks_method_names
        self.batching = read_model_batching(path, loading.batch_threads) if loading.reads_batching else None
        self.plans = BoundedCache[Hashable, Any](_MOST_PLANS)
        self._warm: dict[tuple[Names, Names], Endpoint] = {}  # No choice of outputs can displace these.
        self._late = BoundedCache[tuple[Names, Names], Endpoint](_MOST_LATE_ENDPOINTS)
        self._is_warm = False
        with background.sparing_other_threads():
            self.signature_defs, self._prepare = self.open(path, loading)
            self.sample = warm_up(self, path, loading)
        self._is_warm = True
        _loaded.add(self)

    def open(
        self, path: str, loading: Loading
    ) -> tuple[Mapping[str, Any], Callable[[Names, Names], Prepared]]:
        """The SignatureDefs, and what prepares feeds and fetches. Override it to use another runtime."""
        loaded = opening.open_model(path, loading)
        context = loaded.session.context
        if _loaded:  # Another may be taking requests, which compiling on this thread would hold up.
            context.policy = context.policy._replace(waits_for_helper=context.policy == TieringPolicy())
        signatures = opening.signature_defs(loaded)
        described = {
            x.name: Input(key, decode_shape(x.tensor_shape) if x.HasField("tensor_shape") else None)
            for signature in signatures.values()
            for key, x in signature.inputs.items()
        }
        return signatures, partial(prepare, loaded.session, described)

    def endpoint(self, feeds: Names, fetches: Names) -> Endpoint:
        key = feeds, fetches
        if found := self._warm.get(key) or self._late.get(key):
            return found
        endpoint = Endpoint(partial(self._prepare, feeds, fetches))
        return self._late.put(key, endpoint) if self._is_warm else self._warm.setdefault(key, endpoint)
