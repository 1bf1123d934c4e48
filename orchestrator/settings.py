"""Settings, from arguments, then `ORCHESTRATOR_*` variables, then the home's `config.toml`."""

import os
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from orchestrator import user_files
from orchestrator.errors import InvalidInput
from sandbox_runtime.protocol.names import unknown
from sandbox_runtime.protocol.records import MEGABYTE

MACHINE_BYTES_PER_EPISODE = 32 * MEGABYTE
CPUS = os.cpu_count() or 1


def _episodes_that_fit() -> int:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return max(1, memory // MACHINE_BYTES_PER_EPISODE)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="ORCHESTRATOR_", env_ignore_empty=True, extra="forbid"
    )

    home: Path = Field(default_factory=lambda: Path.home() / ".local/share/sandbox-orchestrator")
    url: str | None = None
    api_key: str | None = Field(default=None, repr=False)
    engine: Literal["auto", "docker", "podman"] = "auto"
    engine_url: str | None = None
    runtime: str | None = None
    base_image: str | None = None
    max_episodes: int = Field(default_factory=_episodes_that_fit, ge=1)
    queue_seconds: float = Field(default=30, ge=0)
    warm: int | None = Field(default=None, ge=0)

    @property
    def uses_gvisor(self) -> bool:
        return "runsc" in (self.runtime or "")

    @classmethod
    def load(cls, **arguments: Any) -> "Settings":
        given = cls._checked({k: v for k, v in arguments.items() if v is not None}, "")
        given.home = given.home.expanduser().absolute()
        path = given.home / "config.toml"
        if not os.path.exists(path):
            return given
        in_file = user_files.parse_toml(user_files.read_text(path), path)
        merged = {name.lower(): value for name, value in in_file.items()}
        return cls._checked(merged | given.model_dump(exclude_unset=True), f"{path}: ")

    @classmethod
    def _checked(cls, values: dict[str, Any], source: str) -> "Settings":
        if extra := sorted(values.keys() - cls.model_fields.keys()):
            raise InvalidInput(source + unknown("setting", extra[0], cls.model_fields))
        try:
            return cls(**values)
        except ValidationError as error:
            first = error.errors()[0]
            raise InvalidInput(f"{source}Setting {first['loc'][0]!r}: {first['msg']}.") from None
