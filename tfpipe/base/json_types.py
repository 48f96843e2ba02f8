"""The type of what comes from a JSON or YAML file, or goes into one."""

from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]
