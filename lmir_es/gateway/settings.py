"""The options of `lmir-es serve`, in a form that its worker processes can inherit."""

import os
from pathlib import Path
from typing import Any, Self

import msgspec

from lmir_es.gateway.config import Rule

_ENVIRONMENT_VARIABLE = "LMIR_ES_SERVE_SETTINGS"
_RULES_FILE = "rules.json"


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """The options that cannot be reloaded, and access to the rules, which can."""

    urls: list[str]
    connection: dict[str, Any]
    """The options of `connect`, without credentials."""
    timeout: float
    allow_writes: bool
    budget: int | None
    max_body: int
    max_callers: int
    max_requests: int
    log_queries: bool
    origins: list[str]
    runtime_directory: str = ""
    """Shared by the processes: it has the validated rules and the metrics."""

    def export_to_environment(self) -> None:
        """Store the settings in an environment variable that workers inherit."""
        os.environ[_ENVIRONMENT_VARIABLE] = msgspec.json.encode(self, enc_hook=os.fspath).decode()

    @classmethod
    def read_from_environment(cls) -> Self:
        """Return the settings that the main process exported."""
        return msgspec.json.decode(os.environ[_ENVIRONMENT_VARIABLE], type=cls)

    def publish_rules(self, rules: list[Rule]) -> None:
        """Atomically replace the file from which workers read `rules`."""
        temporary_path = Path(self.runtime_directory, f"{_RULES_FILE}.new")
        temporary_path.write_bytes(msgspec.json.encode(rules))
        temporary_path.replace(temporary_path.with_name(_RULES_FILE))

    def read_rules(self) -> list[Rule]:
        """Return the most recently published rules."""
        content = Path(self.runtime_directory, _RULES_FILE).read_bytes()
        return msgspec.json.decode(content, type=list[Rule])
