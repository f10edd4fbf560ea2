"""The rebuilds that no drift policy can put off."""

from .context import Context, Trigger
from .settings import Settings
from .snapshot import POLICY, ModelSpec


def forced_rebuild(context: Context, settings: Settings) -> Trigger | None:
    """Why this context must not be sent again, whatever the drift policy says. `settings` are the agent's."""
    snapshot, role = context.snapshot, settings.loaded.role
    if snapshot.agent != (role.name if role else None):
        return "handoff"
    if (snapshot.has_memory or POLICY in context.told) and not settings.memory.memory_enabled:
        return "memory_off"
    if context.frame.forgotten == context.frame.generation:
        return "forget"
    frozen, live = snapshot.model, settings.model_spec_for(snapshot.model)
    if frozen.endpoint != live.endpoint or frozen.dialect != live.dialect or (live.name and not frozen.name):
        return "endpoint"
    if live.provider == "local" and frozen.name != live.name:  # its server runs the new file, whatever is asked
        return "endpoint"
    return None


def next_model(context: Context, settings: Settings) -> ModelSpec:
    """The model that this context's next request goes to."""
    frozen = context.snapshot.model
    return settings.model_spec_for(frozen) if forced_rebuild(context, settings) else frozen
