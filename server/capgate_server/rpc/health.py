"""The gRPC health service: "" is readiness, and "liveness" holds while the process answers."""

import structlog
from grpc_health.v1 import health
from grpc_health.v1.health_pb2 import HealthCheckResponse

from capgate_server.store.database import Database

_READINESS = ("", "readiness", "capgate.v1.ToolService", "capgate.v1.AdminService")

log = structlog.get_logger()


class Health:
    def __init__(self, database: Database) -> None:
        self.servicer = health.aio.HealthServicer()
        self.database_up = True
        self._database = database
        self._draining = False

    async def check(self) -> None:
        if (up := await self._database.answers()) != self.database_up:
            (log.info if up else log.error)("database_up" if up else "database_down")
        self.database_up = up
        await self._publish()

    async def drain(self) -> None:
        self._draining = True
        await self._publish()

    async def _publish(self) -> None:
        ready = self.database_up and not self._draining
        status = HealthCheckResponse.SERVING if ready else HealthCheckResponse.NOT_SERVING
        await self.servicer.set("liveness", HealthCheckResponse.SERVING)
        for service in _READINESS:
            await self.servicer.set(service, status)
