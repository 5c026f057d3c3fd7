"""The one reader of users' tables: recordings, profiles, factors, truth and maps."""

from typing import TYPE_CHECKING

from gridsentry.base.lazy import lazy_exports

if TYPE_CHECKING:
    from gridsentry.cases.tables.options import TableOptions as TableOptions
    from gridsentry.cases.tables.read import read_table as read_table
    from gridsentry.cases.tables.table import Table as Table

_EXPORTS = {"Table": "table", "TableOptions": "options", "read_table": "read"}
__all__ = list(_EXPORTS)
__getattr__ = lazy_exports(__name__, _EXPORTS)
