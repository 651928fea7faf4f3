"""Going on with a stored run: what it resolved holds over the recipes and the defaults of today."""

from collections.abc import Mapping
from typing import Any

from maskwright.flags import S, rules
from maskwright.training.checkpoints import Checkpoints
from maskwright.training.run_folder import RunPaths


def for_run(settings: S, paths: RunPaths) -> S:
    """The settings with the flags of the run in this folder, if it holds one."""
    checkpoint = Checkpoints(paths.checkpoints).newest()
    return for_identity(settings, checkpoint.identity) if checkpoint else settings


def for_identity(settings: S, identity: Mapping[str, Any]) -> S:
    """The settings with the flags of a stored identity, except for those that the user gave."""
    stored = {name: identity.get(f"--{name}") for name in rules(type(settings)) if not settings.is_given(name)}
    return settings.with_defaults(**{name: value for name, value in stored.items() if value is not None})
