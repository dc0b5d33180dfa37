"""`ExtensionType`: an immutable record of annotated fields, which functions, loops and files take apart."""

import inspect
import typing
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, ClassVar, Self

from tailrace.api.extension_types.fields import FrozenDict, check_annotation, conformed, described
from tailrace.api.math.reductions import reduce_all
from tailrace.api.values.tensor_spec import batched, unbatched
from tailrace.api.values.type_spec import TypeSpec, register
from tailrace.core import nest
from tailrace.core.dispatch import raw
from tailrace.core.errors import UnimplementedError, invalid
from tailrace.core.shapes import TensorShape
from tailrace.core.tensor import Tensor

_UNDER_CONSTRUCTION = "_is_under_construction"


class _Record:
    """Fields can be set only by the constructor, after which they are converted and validated."""

    _fields_of_type: ClassVar["staticmethod[[], dict[str, Any]]"]
    _holds_specs = False

    @classmethod
    def _of_fields(cls, fields: dict[str, Any]) -> Self:
        """Without the constructor, whose parameters may be others."""
        record = object.__new__(cls)
        vars(record).update(fields)
        record._convert_fields()
        return record

    def _convert_fields(self) -> None:
        own = vars(self)
        for name, annotation in self._fields_of_type().items():
            if name not in own and not hasattr(type(self), name):
                raise invalid(f"the constructor of {type(self).__name__} must set the field {name!r}")
            own[name] = conformed(getattr(self, name), annotation, name, self._holds_specs)

    def _field_values(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self._fields_of_type()}

    def __validate__(self) -> None:
        """Override it to check the fields."""

    def __setattr__(self, name: str, value: Any) -> None:
        self._check_can_change(name)
        vars(self)[name] = value

    def __delattr__(self, name: str) -> None:
        self._check_can_change(name)
        del vars(self)[name]

    def _check_can_change(self, name: str) -> None:
        if _UNDER_CONSTRUCTION not in vars(self) or name not in self._fields_of_type():
            raise AttributeError(
                f"cannot change {name!r}: only the constructor of {type(self).__name__} sets fields"
            )

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self._field_values().items())
        return f"{type(self).__qualname__}({fields})"


def _constructor(kind: Any, names: list[str], defaults: dict[str, Any]) -> Callable[..., None]:
    """Around the class's own, or else one that takes each field. Those after a default need keywords."""
    if (initialize := vars(kind).get("__init__")) is None:
        required = [
            k for k, name in enumerate(names) if name not in defaults and set(names[:k]) & set(defaults)
        ]
        Parameter = inspect.Parameter
        signature = inspect.Signature(
            [
                Parameter(
                    name,
                    Parameter.KEYWORD_ONLY
                    if required and k >= required[0]
                    else Parameter.POSITIONAL_OR_KEYWORD,
                    default=defaults.get(name, Parameter.empty),
                )
                for k, name in enumerate(["self", *names], -1)
            ]
        )

        def initialize(*args: Any, **kwargs: Any) -> None:
            given = signature.bind(*args, **kwargs).arguments
            vars(given.pop("self")).update(defaults | given)

        vars(initialize)["__signature__"] = signature

    @wraps(initialize)
    def construct(self: _Record, /, *args: Any, **kwargs: Any) -> None:
        is_outermost = _UNDER_CONSTRUCTION not in vars(self)
        vars(self)[_UNDER_CONSTRUCTION] = True
        initialize(self, *args, **kwargs)
        if is_outermost:
            del vars(self)[_UNDER_CONSTRUCTION]
            self._convert_fields()
            self.__validate__()

    return construct


class ExtensionTypeSpec(_Record, TypeSpec):
    """It has its type's fields, with specs in the place of tensors and composites."""

    _holds_specs = True
    value_type: Any

    @classmethod
    def from_value(cls, value: "ExtensionType") -> Self:
        return cls._of_fields({name: described(field) for name, field in value._field_values().items()})

    def _serialize(self) -> tuple[tuple[str, Any], ...]:
        return tuple(self._field_values().items())

    @classmethod
    def _deserialize(cls, serialization: Any) -> Self:
        return cls._of_fields(dict(serialization))

    @property
    def _component_specs(self) -> tuple[TypeSpec, ...]:
        return tuple(x for x in _leaves(self) if isinstance(x, TypeSpec))

    def _to_components(self, value: "ExtensionType") -> tuple[Any, ...]:
        return tuple(x for x in _leaves(value) if isinstance(x, Tensor | nest.Composite))

    def _from_components(self, components: Any) -> Any:
        parts = iter(components)
        record = object.__new__(self.value_type)
        for name, field in self._field_values().items():
            vars(record)[name] = replaced(field, lambda spec: next(parts))
        return record


def _leaves(record: _Record) -> list[Any]:
    return nest.flatten(list(record._field_values().values()), expand_composites=False)[0]


def replaced(field: Any, change: Callable[[Any], Any]) -> Any:
    """With each spec changed, in the order of the components."""
    if isinstance(field, FrozenDict):
        changed = {key: replaced(field[key], change) for key in sorted(field)}
        return FrozenDict((key, changed[key]) for key in field)
    if isinstance(field, tuple):
        return tuple(replaced(item, change) for item in field)
    return change(field) if isinstance(field, TypeSpec) else field


class ExtensionType(_Record, nest.Composite):
    """Subclass it and annotate the fields. A nested class `Spec` adds members to the spec made for it.

    To save a function that takes or gives one, set `__name__` in the class to a name such as "project.Type".
    """

    Spec: ClassVar[Any] = ExtensionTypeSpec
    _declared: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        own = {
            k: x
            for k, x in inspect.get_annotations(cls).items()
            if not str(x).startswith(("typing.ClassVar", "ClassVar"))
        }
        for name, annotation in own.items():
            if name in ("self", "Spec") or hasattr(ExtensionType, name):
                raise invalid(f"{name!r} cannot be the name of a field")
            check_annotation(annotation, name)
        inherited = [vars(base).get("_declared", {}) for base in reversed(cls.__mro__[1:])]
        cls._declared = {name: x for declared in (*inherited, own) for name, x in declared.items()}
        names = list(cls._declared)

        @cache
        def annotations() -> dict[str, Any]:
            """On first use, so that they may name classes that are defined later."""
            holder = type("Fields", (), {"__annotations__": cls._declared, "__module__": cls.__module__})
            return typing.get_type_hints(holder, localns={cls.__name__: cls})

        defaults = {name: getattr(cls, name) for name in names if hasattr(cls, name)}
        cls._fields_of_type = staticmethod(annotations)
        setattr(cls, "__init__", _constructor(cls, names, defaults))  # noqa: B010
        cls.Spec = _spec_class(cls, names)
        if "__name__" in vars(cls):
            register(f"{vars(cls)['__name__']}.Spec")(cls.Spec)

    @property
    def _type_spec(self) -> Any:
        if "_spec" not in vars(self):
            vars(self)["_spec"] = self.Spec.from_value(self)
        return vars(self)["_spec"]

    def __eq__(self, other: Any) -> Any:
        """A scalar tensor, unless the specs already differ."""
        if type(other) is not type(self) or not self._type_spec.is_compatible_with(other._type_spec):
            return False
        pairs = zip(nest.flatten(self)[0], nest.flatten(other)[0], strict=True)
        return reduce_all([True, *(_are_equal(a, b) for a, b in pairs if a is not None)])

    def __ne__(self, other: Any) -> Any:
        is_equal = self == other
        return ~is_equal if isinstance(is_equal, Tensor) else not is_equal

    __hash__ = None  # type: ignore[assignment]


def _are_equal(a: Tensor, b: Tensor) -> Tensor:
    same_shape = reduce_all(raw.Equal(raw.Shape(a), raw.Shape(b), incompatible_shape_error=False))
    return same_shape & reduce_all(raw.Equal(a, b, incompatible_shape_error=False))


def _spec_class(kind: Any, names: list[str]) -> type:
    """It has the members of the type's own `Spec`, and inherits those of its base's."""
    written = vars(kind).get("Spec")
    base = next(vars(parent)["Spec"] for parent in kind.__mro__[1:] if "Spec" in vars(parent))
    members = {
        "__module__": kind.__module__,
        "__qualname__": f"{kind.__qualname__}.Spec",
        "_fields_of_type": vars(kind)["_fields_of_type"],
        "value_type": kind,
    }
    if written and "__init__" in vars(written):
        members["__init__"] = written.__init__
    bases = (base,) if not written else (written,) if issubclass(written, base) else (written, base)
    spec: Any = type("Spec", bases, members)
    spec.__init__ = _constructor(spec, names, {})
    return spec


class ExtensionTypeBatchEncoder:
    """How a spec changes with a batch axis. This one adds it to every tensor, and to a field `shape`."""

    def batch(self, spec: Any, batch_size: int | None) -> Any:
        return _changed(spec, lambda part: part._batch(batch_size), lambda shape: batched(shape, batch_size))

    def unbatch(self, spec: Any) -> Any:
        return _changed(spec, lambda part: part._unbatch(), unbatched)


def _changed(spec: Any, change: Callable[[Any], Any], reshape: Callable[[TensorShape], TensorShape]) -> Any:
    fields = {name: replaced(field, change) for name, field in spec._field_values().items()}
    if isinstance(fields.get("shape"), TensorShape):
        fields["shape"] = reshape(fields["shape"])
    return spec._of_fields(fields)


class BatchableExtensionTypeSpec(ExtensionTypeSpec):
    def _batch(self, batch_size: int | None) -> Any:
        return self.value_type.__batch_encoder__.batch(self, batch_size)

    def _unbatch(self) -> Any:
        return self.value_type.__batch_encoder__.unbatch(self)


class BatchableExtensionType(ExtensionType):
    """All its tensors have the same leading axes, along which `map_fn` and datasets can take it apart."""

    Spec = BatchableExtensionTypeSpec
    __batch_encoder__ = ExtensionTypeBatchEncoder()

    def __init_subclass__(cls, **options: Any) -> None:
        if any(hasattr(cls.__batch_encoder__, name) for name in ("encode", "decode", "encoding_specs")):
            raise UnimplementedError("a batch encoder may override only `batch` and `unbatch`")
        super().__init_subclass__(**options)


def as_dict(value: ExtensionType) -> dict[str, Any]:
    return value._field_values()
