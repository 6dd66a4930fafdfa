"""The text of a function in Python, C and SQL.

`statements` defines a function. `exactness` and `guards` rewrite it so that it is exact or fails
visibly. The other modules print it.
"""

from keras_nsr.routine.printers import c, python
from keras_nsr.routine.printers.guards import guarded
from keras_nsr.routine.printers.statements import Function

LANGUAGES = ("python", "c", "sql")


def printed(
    function: Function, language: str, *, name: str = "rule", dialect: str = "sqlite"
) -> str:
    """Source code in one of the `LANGUAGES` that gives the function's value, or fails.

    Raises:
        ValueError: Naming the argument that is wrong, or what the language cannot express.
    """
    if language == "python":
        return python.PythonPrinter(guarded(function, python.LIMITS), name).source()
    if language == "c":
        return c.CPrinter(guarded(function, c.LIMITS), name).source()
    from keras_nsr.routine.printers import sql  # sqlglot is slow to import

    return sql.sql_source(function, dialect)
