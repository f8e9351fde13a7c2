"""A private PostgreSQL, for a gateway that was given no database, the demo and the tests."""

from capgate_server.postgres.cluster import Cluster

__all__ = ["Cluster"]
