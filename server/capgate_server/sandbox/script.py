"""Replies that a test has put in the place of the stand-in's own."""

from dataclasses import dataclass

from aiohttp import web
from aiohttp.typedefs import Handler

from capgate_server.sandbox.exchange import Reply

Step = Reply | Handler | None


@dataclass
class Cue:
    """A step, the requests that it is for, and how many more of them (None for all)."""

    step: Step
    method: str | None
    path: str
    times: int | None


def take_step(cues: list[Cue], request: web.Request) -> Step:
    for index, cue in enumerate(cues):
        if cue.method in (None, request.method) and request.path.startswith(cue.path):
            if cue.times is not None:
                cue.times -= 1
                if cue.times <= 0:
                    del cues[index]
            return cue.step
    return None
