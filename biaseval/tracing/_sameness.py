"""When two metric objects count as one: an application may build its metric on each call."""

from functools import partial
from types import FunctionType, MethodType

from biaseval.metric import Metric

_PLAIN = (str, bytes, int, float, tuple, list, dict, frozenset, set)


def is_same(one: Metric, other: Metric) -> bool:
    """`info` has only a judge's name, and two functions can share that."""
    if one is other:
        return True
    judges = zip(getattr(one, "judges", ()), getattr(other, "judges", ()), strict=False)
    return one.info == other.info and all(_is_same_judge(*pair) for pair in judges)


def without(metrics: tuple[Metric, ...], known: tuple[Metric, ...]) -> tuple[Metric, ...]:
    return tuple(item for item in metrics if not any(is_same(item, other) for other in known))


def _is_same_judge(one: object, other: object) -> bool:
    if isinstance(one, partial) and isinstance(other, partial):
        is_bound_alike = (one.args, one.keywords) == (other.args, other.keywords)
        return is_bound_alike and _is_same_judge(one.func, other.func)
    if isinstance(one, MethodType) and isinstance(other, MethodType):
        return one.__func__ is other.__func__ and _is_alike(one.__self__, other.__self__)
    if isinstance(one, FunctionType) and isinstance(other, FunctionType):
        # A nested function is a new object each time that its `def` runs.
        return one.__code__ is other.__code__ and all(map(_is_alike, _bound(one), _bound(other)))
    if isinstance(one, FunctionType | MethodType) or isinstance(other, FunctionType | MethodType):
        return False
    if isinstance(one, str | None) or isinstance(other, str | None):
        return True  # a name, which `info` has in full
    return type(one) is type(other)


def _bound(function: FunctionType) -> list[object]:
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return [function.__defaults__, function.__kwdefaults__, *cells]


def _is_alike(one: object, other: object) -> bool:
    """Settings must be equal. A client made afresh need only be of the same type."""
    if isinstance(one, FunctionType) and isinstance(other, FunctionType):
        return one.__code__ is other.__code__
    return one == other if isinstance(one, _PLAIN) else type(one) is type(other)
