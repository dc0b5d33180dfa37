"""`make_template`: a function that makes its variables on its first call, and shares them afterwards."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tailrace.api.state.variable import Variable
from tailrace.api.v1.graph_collections import trainable_variables
from tailrace.api.v1.variable_scopes import (
    VariableScope,
    keeping_eager_variables,
    named_variables,
    variable_scope,
)
from tailrace.core.errors import invalid


class Template:
    def __init__(
        self,
        name: str,
        func: Callable[..., Any],
        create_scope_now: bool = False,
        unique_name: str | None = None,
        custom_getter: Any = None,
    ) -> None:
        if name is None:
            raise invalid("a template needs a name")
        self.name, self.func = name, func
        self.variable_scope: VariableScope | None = None
        self._new_scope = partial(variable_scope, unique_name, name, custom_getter=custom_getter)
        self._eager_variables: dict[str, Variable] = {}
        self._named: dict[str, Variable] = {}  # Its own are among them.
        self._has_run = False
        if create_scope_now:
            with self._new_scope(auxiliary_name_scope=False) as self.variable_scope:
                pass

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        scope, count = self.variable_scope, len(trainable_variables())
        opened = self._new_scope() if scope is None else variable_scope(scope, reuse=self._has_run)
        with keeping_eager_variables(self._eager_variables), opened as entered:
            self.variable_scope = scope or entered
            result = self.func(*args, **kwargs)
            self._named = named_variables() or {}
        if self._has_run and (new := trainable_variables()[count:]):
            raise invalid(
                f"template {self.name!r} made the trainable variable {new[0].name!r} after its first call",
                fix="use get_variable rather than Variable",
            )
        self._has_run = True
        return result

    @property
    def variable_scope_name(self) -> str | None:
        return self.variable_scope.name.removesuffix("/") + "/" if self.variable_scope else None

    @property
    def variables(self) -> list[Variable]:
        return [x for name, x in self._named.items() if name.startswith(self.variable_scope_name or "")]

    @property
    def trainable_variables(self) -> list[Variable]:
        return [x for x in self.variables if x.trainable]

    @property
    def non_trainable_variables(self) -> list[Variable]:
        return [x for x in self.variables if not x.trainable]

    weights = global_variables = variables
    trainable_weights, non_trainable_weights = trainable_variables, non_trainable_variables


def make_template(
    name_: str,
    func_: Callable[..., Any],
    create_scope_now_: bool = False,
    unique_name_: str | None = None,
    custom_getter_: Any = None,
    **kwargs: Any,
) -> Template:
    """`kwargs` are passed with every call."""
    func = partial(func_, **kwargs) if kwargs else func_
    return Template(name_, func, create_scope_now_, unique_name_, custom_getter_)
