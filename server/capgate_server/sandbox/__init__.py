"""The demo, and the stand-in Nango and Slack that it shares with the tests."""

from capgate_server.sandbox.exchange import ProviderRequest, RecordedRequest, Reply
from capgate_server.sandbox.stand_in import StandIn

__all__ = ["ProviderRequest", "RecordedRequest", "Reply", "StandIn"]
