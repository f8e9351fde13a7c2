"""Brings the database's schema up to date."""

from importlib.resources import files

from capgate_server.errors import StartupError
from capgate_server.store.database import Database, DatabaseError, Sql

_MIGRATIONS = files("capgate_server.store") / "migrations"
_TIMEOUT_SECONDS = 3600.0


async def pending(sql: Sql) -> list[str]:
    """The migrations still to apply. Those of a newer release are no obstacle to this one."""
    applied = set()
    if await sql.fetchval("SELECT to_regclass('schema_migrations') IS NOT NULL"):
        applied = {row["name"] for row in await sql.fetch("SELECT name FROM schema_migrations")}
    known = {file.name for file in _MIGRATIONS.iterdir() if file.name.endswith(".sql")}
    return sorted(known - applied)


async def migrate(database: Database) -> list[str]:
    """Apply all or none. Of replicas that start together, one does the work and the rest wait."""
    try:
        async with database.transaction(_TIMEOUT_SECONDS) as sql:
            await sql.execute("SELECT pg_advisory_xact_lock(hashtext('capgate migrations'))")
            names = await pending(sql)
            for name in names:
                await sql.execute(
                    """
                    CREATE TABLE IF NOT EXISTS schema_migrations (
                        name text PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now()
                    )
                    """
                )
                await sql.execute((_MIGRATIONS / name).read_text(encoding="utf-8"))
                await sql.execute("INSERT INTO schema_migrations (name) VALUES ($1)", name)
            return names
    except DatabaseError as error:
        cause = str(error.__cause__).partition("\n")[0] or error.kind
        raise StartupError(f"Cannot migrate the database: {cause}") from None


async def seal_key(sql: Sql) -> str:
    return str(await sql.fetchval("SELECT secret FROM seal_key"))
