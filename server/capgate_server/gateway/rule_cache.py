"""Keeps orgs' rules compiled. Each call brings the digest of those in force, so none is stale."""

from collections.abc import Sequence
from time import monotonic

from cachetools import LRUCache

from capgate_server.limits.cpu import paced
from capgate_server.policy.rules import Rule
from capgate_server.store import orgs
from capgate_server.store.database import Database

_SIZE_KEPT = 5000


class RuleCache:
    def __init__(self, database: Database) -> None:
        self._database = database
        # By digest, so orgs whose rules are the same share them.
        self._compiled: LRUCache[str | None, list[Rule]] = LRUCache(
            _SIZE_KEPT, lambda rules: sum(rule.size for rule in rules)
        )

    async def get(self, org_id: str, digest: str | None, deadline: float) -> Sequence[Rule]:
        if digest is None:
            return ()
        if (rules := self._compiled.get(digest)) is None:
            async with self._database.borrow(
                min(self._database.timeout, deadline - monotonic())
            ) as sql:
                digest, specs = await orgs.rules(sql, org_id)
            rules = self._compiled.get(digest) or await paced(map(Rule, specs))
            self._compiled[digest] = rules
        return rules
