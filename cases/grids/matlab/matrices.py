"""MATLAB's operators, functions and indexing, on real matrices. Every value has two dimensions."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gridsentry.base.limits import MAX_CASE_NUMBERS, check_limit

Matrix: TypeAlias = NDArray[Any]
# None is a lone colon.
Subscript: TypeAlias = Matrix | None


class UnreadableError(Exception):
    """MATLAB that is wrong, or more than arithmetic. The message completes "Cannot follow line 3: ..."."""


def matrix(values: Any) -> Matrix:
    values = np.atleast_2d(values)
    return values if values.dtype == bool else values.astype(float, copy=False)


def check_size(*lengths: float) -> None:
    size = int(min(math.prod(lengths), 1e18))
    check_limit("numbers in one matrix", size, MAX_CASE_NUMBERS, "Check the case's arithmetic.")


def scalar(value: Matrix) -> float:
    if value.size != 1:
        raise UnreadableError(f"one number is needed, and there are {value.size}")
    return float(value.item())


def elementwise(function: Callable[..., Any], *operands: Matrix) -> Matrix:
    check_size(*np.broadcast_shapes(*(operand.shape for operand in operands)))
    with np.errstate(all="ignore"):
        result = matrix(function(*(operand.astype(float, copy=False) for operand in operands)))
    # Where MATLAB would go on with a complex number.
    if np.isnan(result).any() and not any(np.isnan(operand).any() for operand in operands):
        raise UnreadableError("its result is not a real number")
    return result


def _product(left: Matrix, right: Matrix) -> Matrix:
    if 1 in (left.size, right.size):
        return elementwise(np.multiply, left, right)
    check_size(*left.shape, right.shape[1])
    return left.astype(float) @ right


def _quotient(left: Matrix, right: Matrix) -> Matrix:
    return elementwise(np.divide, left, matrix(scalar(right)))


def _power(left: Matrix, right: Matrix) -> Matrix:
    return elementwise(np.power, matrix(scalar(left)), matrix(scalar(right)))


_ELEMENTWISE_OPERATORS = {
    "+": np.add,
    "-": np.subtract,
    ".*": np.multiply,
    "./": np.divide,
    ".^": np.power,
    "==": np.equal,
    "~=": np.not_equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "&": np.logical_and,
    "&&": np.logical_and,
    "|": np.logical_or,
    "||": np.logical_or,
}
OPERATORS: dict[str, Callable[..., Matrix]] = {
    **{sign: partial(elementwise, function) for sign, function in _ELEMENTWISE_OPERATORS.items()},
    "*": _product,
    "/": _quotient,
    "^": _power,
}


def span(first: float, step: float, last: float) -> Matrix:
    """`first:step:last`, whose last value counts although rounding may put it just beyond."""
    count = max((last - first) / step + 1 + 1e-10, 0) if step else 0
    check_size(count)
    return matrix(first + step * np.arange(int(count)))


def joined(parts: Sequence[Matrix], axis: int) -> Matrix:
    parts = [part for part in parts if part.size]
    check_size(sum(part.size for part in parts))
    return np.concatenate(parts, axis) if parts else np.zeros((0, 0))


def _filled(value: float, *sizes: Matrix) -> Matrix:
    lengths = [int(length) for length in joined(sizes, 1).flat]
    rows, columns = lengths * 2 if len(lengths) == 1 else lengths
    check_size(rows, columns)
    return np.full((rows, columns), value)


def _down_columns(function: Callable[..., Any], values: Matrix) -> Matrix:
    return matrix(function(values, axis=None if 1 in values.shape or values.shape == (0, 0) else 0))


def _extreme(function: np.ufunc, values: Matrix, other: Matrix | None = None) -> Matrix:
    return _down_columns(function.reduce, values) if other is None else elementwise(function, values, other)


def _find(values: Matrix) -> Matrix:
    places = matrix(np.flatnonzero(values.T) + 1)
    return places if len(values) == 1 else places.T


def _size(values: Matrix, axis: Matrix | None = None) -> Matrix:
    return matrix(values.shape) if axis is None else pick(matrix(values.shape), [axis])


_OF_EACH_NUMBER: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("sqrt", "abs", "sign", "exp", "log", "log10", "floor", "ceil")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "deg2rad", "rad2deg", "isinf", "isnan")},
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "fix": np.trunc,
    "sind": lambda degrees: np.sin(np.radians(degrees)),
    "cosd": lambda degrees: np.cos(np.radians(degrees)),
    "tand": lambda degrees: np.tan(np.radians(degrees)),
    "asind": lambda value: np.degrees(np.arcsin(value)),
    "acosd": lambda value: np.degrees(np.arccos(value)),
    "atand": lambda value: np.degrees(np.arctan(value)),
    # Halves go away from zero, where NumPy takes them to the even number.
    "round": lambda value: np.trunc(value + np.copysign(0.5, value)),
}
_CONSTANTS = {"pi": np.pi, "Inf": np.inf, "inf": np.inf, "NaN": np.nan, "nan": np.nan, "true": True, "false": False}


def _of_each_number(function: Callable[..., Any], values: Matrix) -> Matrix:
    return elementwise(function, values)


FUNCTIONS: dict[str, Callable[..., Matrix]] = {
    **{name: partial(matrix, value) for name, value in _CONSTANTS.items()},
    **{name: partial(_of_each_number, function) for name, function in _OF_EACH_NUMBER.items()},
    **{name: partial(_down_columns, getattr(np, name)) for name in ("sum", "mean", "any", "all")},
    "max": partial(_extreme, np.fmax),
    "min": partial(_extreme, np.fmin),
    "zeros": partial(_filled, 0.0),
    "ones": partial(_filled, 1.0),
    "find": _find,
    "size": _size,
    "numel": lambda values: matrix(values.size),
    "length": lambda values: matrix(max(values.shape) if values.size else 0),
    "isempty": lambda values: matrix(not values.size),
}


def _places(subscript: Subscript, length: int) -> NDArray[np.intp]:
    """Positions from 0, in MATLAB's order: down the columns."""
    if subscript is None:
        return np.arange(length)
    if subscript.dtype == bool:
        return np.flatnonzero(subscript.T)
    if not ((subscript >= 1) & (subscript <= MAX_CASE_NUMBERS) & (subscript == np.floor(subscript))).all():
        raise UnreadableError("an index is not a whole number from 1")
    return subscript.ravel("F").astype(np.intp) - 1


def _existing(subscript: Subscript, length: int) -> NDArray[np.intp]:
    places = _places(subscript, length)
    if places.max(initial=-1) >= length:
        raise UnreadableError(f"the index {places.max() + 1} is beyond the last, {length}")
    return places


def pick(values: Matrix, subscripts: Sequence[Subscript]) -> Matrix:
    """`values(subscripts)`."""
    if len(subscripts) != 1:
        rows, columns = (_existing(*pair) for pair in zip(subscripts, values.shape, strict=True))
        check_size(len(rows), len(columns))
        return values[np.ix_(rows, columns)]
    (index,) = subscripts
    picked = values.ravel("F")[_existing(index, values.size)]
    if index is None:
        return picked[:, None]
    if 1 in values.shape and values.size > 1 and 1 in index.shape:
        return picked[None] if len(values) == 1 else picked[:, None]
    if index.dtype == bool:
        return picked[None] if len(index) == 1 else picked[:, None]
    return picked.reshape(index.shape, order="F")


def put(values: Matrix, subscripts: Sequence[Subscript], new: Matrix) -> Matrix:
    """A copy after `values(subscripts) = new`. It grows with zeros to take new rows or columns."""
    kind = np.result_type(values, new)
    if len(subscripts) == 1:
        flat, places = values.astype(kind).ravel("F"), _existing(subscripts[0], values.size)
        flat[places] = new.ravel("F")
        return flat.reshape(values.shape, order="F")
    rows, columns = (_places(*pair) for pair in zip(subscripts, values.shape, strict=True))
    shape = (len(rows), len(columns))
    if new.size != 1 and new.squeeze().shape != tuple(length for length in shape if length != 1):
        raise UnreadableError("it puts {} by {} numbers into {} by {} places".format(*new.shape, *shape))
    grown = np.maximum(values.shape, (rows.max(initial=-1) + 1, columns.max(initial=-1) + 1))
    check_size(*np.maximum(grown, shape))
    result = np.zeros(grown, kind)
    result[: len(values), : values.shape[1]] = values
    result[np.ix_(rows, columns)] = new if new.size == 1 else new.reshape(shape)
    return result


def remove(values: Matrix, subscripts: Sequence[Subscript]) -> Matrix:
    """A copy after `values(rows, :) = []` or `values(:, columns) = []`."""
    rows, columns = subscripts
    if rows is not None and columns is not None:
        raise UnreadableError("only whole rows or columns can be deleted")
    axis = 0 if columns is None else 1
    return np.delete(values, _existing(subscripts[axis], values.shape[axis]), axis)
