"""One BLAS thread for our small matrices: waking more costs far more than they save."""

from collections.abc import Callable
from functools import cache, wraps
from typing import ParamSpec, TypeVar

from threadpoolctl import LibController, ThreadpoolController

_Arguments = ParamSpec("_Arguments")
_Returned = TypeVar("_Returned")


@cache
def _blas_libraries() -> list[LibController]:
    # SciPy brings its own BLAS, which is only found once it is loaded.
    import scipy.linalg  # noqa: F401

    return ThreadpoolController().select(user_api="blas").lib_controllers


class single_thread:
    """Limit BLAS to one thread. Cheap enough for every step, which threadpoolctl's own context is not."""

    def __enter__(self) -> None:
        self._limited = [(library, count) for library in _blas_libraries() if (count := library.get_num_threads()) > 1]
        for library, _ in self._limited:
            library.set_num_threads(1)

    def __exit__(self, *error: object) -> None:
        for library, count in self._limited:
            library.set_num_threads(count)


def single_threaded(work: Callable[_Arguments, _Returned]) -> Callable[_Arguments, _Returned]:
    @wraps(work)
    def limited(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Returned:
        with single_thread():
            return work(*arguments, **keywords)

    return limited
