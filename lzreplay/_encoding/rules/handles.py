"""The objects through which a subject holds a database. A replay observes its tables in their place."""

from lzreplay._encoding.rules.registry import ClassCache
from lzreplay._encoding.wire.terms import Form, refuse

A_DATABASE = Form(("constant", "<a database>"))
HANDLE = refuse("it is a resource of the running process, and not state")._replace(role="database")
_CLASSES = {
    "sqlite3": "Connection Cursor",
    "aiosqlite": "Connection",
    "psycopg": "BaseConnection BaseCursor",
    "psycopg_pool": "BasePool",
    "psycopg2": "connection cursor AbstractConnectionPool",
    "sqlalchemy": "Engine Connection MetaData Table Session scoped_session sessionmaker "
    "AsyncEngine AsyncConnection AsyncSession async_sessionmaker",
}
RULES = {f"{package}.{name}": HANDLE for package, names in _CLASSES.items() for name in names.split()}
IS_HANDLE = ClassCache(
    lambda cls: any(f"{str(one.__module__).partition('.')[0]}.{one.__name__}" in RULES for one in cls.__mro__)
)
