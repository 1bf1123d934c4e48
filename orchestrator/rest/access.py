"""Who is asking, and what they may learn."""

import hmac
from typing import Any, NamedTuple

from starlette.requests import Request

from orchestrator import models
from orchestrator import operations as ops
from orchestrator.core.controller import Controller
from orchestrator.errors import Forbidden, NotFound, Unauthorized


class Caller(NamedTuple):
    """`episode` is the one that an agent's token reaches; an owner has none."""

    episode: str | None

    def allow(self, episode: str | None, *, for_agents: bool) -> None:
        if self.episode and episode and episode != self.episode:
            raise NotFound(f"There is no episode {episode[:100]!r}.")
        if self.episode and not for_agents:
            raise Forbidden("An agent's token can only read its task, take steps and submit.")

    def own_key(self, key: str | None) -> str | None:
        """An agent cannot use up its owner's idempotency keys."""
        ops.check_key(key)
        return f"\tagent:{key}" if key and self.episode else key

    def view(self, controller: Controller, answer: Any) -> Any:
        if not self.episode or not isinstance(answer, models.EpisodeInfo | models.Result):
            return answer
        info = (
            controller.perform(ops.Show(self.episode))
            if isinstance(answer, models.Result)
            else answer
        )
        return models.AgentView(info.id, info.instruction, "ended" if info.result else "running")


def identify(request: Request, controller: Controller, api_key: str) -> Caller:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        if hmac.compare_digest(token.strip().encode(), api_key.encode()):
            return Caller(None)
        if episode := controller.episode_of(token.strip()):
            return Caller(episode)
    raise Unauthorized("Send a valid key as `Authorization: Bearer KEY`.")
