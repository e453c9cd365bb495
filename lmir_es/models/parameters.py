"""Model parameters: validation, tuning grids, and formatting as a spec."""

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias, dataclass_transform

from lmir_es.errors import InputError

ParameterValue: TypeAlias = float | str | None


def format_value(value: ParameterValue) -> str:
    """Return `value` as a spec writes it."""
    if isinstance(value, float | int):
        return repr(float(value)).removesuffix(".0")
    return str(value)


@dataclass(frozen=True)
class Parameter:
    """A parameter's legal values, and the `grid` that tuning tries."""

    low: float = 0
    high: float = 1
    is_integer: bool = False
    choices: tuple[str, ...] = ()
    grid: tuple[float, ...] = ()
    omits_default: bool = False  # printed only when it differs from the default

    def check_value(self, owner: str, name: str, value: ParameterValue) -> None:
        """Raise `InputError` if `value` is illegal for the parameter `name` of spec `owner`."""
        if self.choices:
            is_legal = value in self.choices
            expected = " or ".join(self.choices)
        else:
            is_legal = isinstance(value, float | int) and self.low <= value <= self.high
            is_legal = is_legal and not (self.is_integer and float(value or 0) % 1)
            kind = "an integer" if self.is_integer else "a number"
            expected = f"{kind} from {self.low:g} to {self.high:g}"
        if not is_legal:
            raise InputError(f"{owner}: {name} must be {expected}, not {format_value(value)}")


def declare_parameter(default: ParameterValue, parameter: Parameter) -> Any:
    """Return a dataclass field that has `default` and is validated by `parameter`."""
    return dataclasses.field(default=default, metadata={"parameter": parameter})


def parameter(default: float, *, low: float, high: float, grid: Sequence[float] = ()) -> Any:
    """Declare a parameter of a `Model`.

    Args:
        default: The value used when a spec omits the parameter.
        low: The smallest legal value.
        high: The largest legal value.
        grid: The values that `tune` tries.

    Returns:
        A dataclass field, to assign to an annotated class attribute.
    """
    return declare_parameter(default, Parameter(low, high, grid=tuple(grid)))


@dataclass_transform(frozen_default=True, kw_only_default=True)
class _FrozenDataclass:
    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)


class Spec(_FrozenDataclass):
    """A named set of parameters. `str()` gives the text that parses back to it.

    Every subclass is a frozen dataclass with keyword arguments.
    """

    name: ClassVar[str]
    nested_specs: ClassVar[tuple[str, ...]] = ()
    """The attributes that are nested specs, whose parameters this spec exposes too."""

    def __post_init__(self) -> None:
        for name, field in self._get_declared_fields().items():
            value = getattr(self, field.name)
            if value is not None:
                parameter: Parameter = field.metadata["parameter"]
                parameter.check_value(self.name, name, value)
                if parameter.is_integer:
                    object.__setattr__(self, field.name, int(value))

    @classmethod
    @functools.cache
    def _get_declared_fields(cls) -> dict[str, dataclasses.Field[Any]]:
        # `lambda` is a keyword, so its attribute ends in an underscore.
        return {f.name.rstrip("_"): f for f in dataclasses.fields(cls) if f.metadata}

    @classmethod
    def to_constructor_arguments(cls, values: Mapping[str, ParameterValue]) -> dict[str, Any]:
        """Convert spec `values` to constructor arguments; raise `InputError` for unknown names."""
        declared = cls._get_declared_fields()
        for name in values.keys() - declared.keys():
            legal_names = ", ".join(declared) or "none"
            raise InputError(f"{cls.name} has no parameter {name!r}; it takes {legal_names}")
        return {declared[name].name: value for name, value in values.items()}

    def get_values(self) -> dict[str, ParameterValue]:
        """Return the value of each parameter, including those of nested specs."""
        values = {
            name: getattr(self, field.name) for name, field in self._get_declared_fields().items()
        }
        for attribute in self.nested_specs:
            values = getattr(self, attribute).get_values() | values
        return values

    def get_tunable_parameters(self) -> dict[str, Parameter]:
        """Return the parameters that have a tuning grid, including those of nested specs."""
        declared = {
            name: f.metadata["parameter"] for name, f in self._get_declared_fields().items()
        }
        tunable = {name: parameter for name, parameter in declared.items() if parameter.grid}
        for attribute in self.nested_specs:
            tunable = getattr(self, attribute).get_tunable_parameters() | tunable
        return tunable

    def with_values(self, values: Mapping[str, ParameterValue]) -> Self:
        """Return a copy with `values` set; raise `InputError` if one is unknown or illegal."""
        remaining = dict(values)
        changed: dict[str, Any] = {}
        for attribute in self.nested_specs:
            spec = getattr(self, attribute)
            names = remaining.keys() & spec.get_values().keys()
            names -= self._get_declared_fields().keys()
            changed[attribute] = spec.with_values({name: remaining.pop(name) for name in names})
        return dataclasses.replace(self, **changed, **self.to_constructor_arguments(remaining))

    def format_arguments(self) -> list[str]:
        """Return the arguments of the spec's text, such as `k1=1.2`."""
        return [
            f"{name}={format_value(value)}"
            for name, field in self._get_declared_fields().items()
            if (value := getattr(self, field.name)) is not None
            and not (field.metadata["parameter"].omits_default and value == field.default)
        ]

    def __str__(self) -> str:
        arguments = ",".join(self.format_arguments())
        return f"{self.name}({arguments})" if arguments else self.name


class FieldedSpec(Spec):
    """A spec that can name fields, with a weight or without: `title:2,text:1`, or `body`."""

    field_weight: ClassVar[Parameter] = Parameter(1e-6, 1e6, grid=(0.25, 0.5, 1, 2, 4, 8))

    fields: tuple[tuple[str, float | None], ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        for field, weight in self.fields:
            if weight is not None:
                self.field_weight.check_value(self.name, f"the weight of {field}", weight)

    def replace_fields(self, weights: Mapping[str, float | None], *, keep: bool = False) -> Self:
        """Return a copy over the fields in `weights`. With `keep`, existing fields are kept."""
        if keep and self.fields:
            return self
        return dataclasses.replace(self, fields=tuple(weights.items()))

    def get_field_weights(self) -> list[float]:
        """Return each field's weight, which is 1 by default."""
        return [1.0 if weight is None else weight for _, weight in self.fields] or [1.0]

    def get_values(self) -> dict[str, ParameterValue]:
        return super().get_values() | {f"{field}:": weight for field, weight in self.fields}

    def get_tunable_parameters(self) -> dict[str, Parameter]:
        # The last field keeps its weight, which sets the scale of the others.
        return super().get_tunable_parameters() | {
            f"{field}:": self.field_weight for field, _ in self.fields[:-1]
        }

    def with_values(self, values: Mapping[str, ParameterValue]) -> Self:
        weights = {f"{field}:": weight for field, weight in self.fields}
        changed = super().with_values({n: v for n, v in values.items() if n not in weights})
        fields: Any = tuple((key[:-1], values.get(key, old)) for key, old in weights.items())
        return dataclasses.replace(changed, fields=fields)

    def format_arguments(self) -> list[str]:
        field_arguments = [
            _format_field(field) + ("" if weight is None else f":{format_value(weight)}")
            for field, weight in self.fields
        ]
        return field_arguments + super().format_arguments()


def _format_field(name: str) -> str:
    return name if re.fullmatch(r'[^\s\d(),=:+".-][^\s(),=:+"]*', name) else f'"{name}"'
