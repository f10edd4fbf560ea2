"""The keys of Hermes Agent's config.yaml that are not also ours, and which of them `stillframe status` lists.

A key that is neither listed here nor obeyed by the neighbouring modules sets up a part of Hermes that Stillframe
does not have, such as its browser or its messaging gateway.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from stillframe_actors.values.events import Notice

_KEYS = {
    "": """
        _config_version always_log_local approvals auxiliary bedrock browser checkpoints code_execution
        command_allowlist computer_use credential_pool_strategies cron curator custom_providers dashboard delegation
        desktop discord display fallback_model fallback_providers file_read_max_chars filter_silence_narration
        gateway goals group_sessions_per_user honcho hooks hooks_auto_accept human_delay image_gen kanban
        known_plugin_toolsets logging lsp matrix mattermost max_concurrent_sessions max_live_sessions mcp
        mcp_discovery_timeout moa model_catalog multiplex_profiles network onboarding openrouter
        paste_collapse_char_threshold paste_collapse_threshold paste_collapse_threshold_fallback personalities
        platform_hints platform_toolsets platforms plugins prefill_messages_file privacy profile_routes providers
        quick_commands require_mention reset_triggers secrets security session_reset signal slack
        smart_model_routing streaming stt stt_echo_transcripts telegram terminal thread_sessions_per_user timezone
        tool_loop_guardrails tool_output tools toolsets tts unauthorized_dm_behavior updates vertex video_gen voice
        web whatsapp x_search
    """,
    "agent": """
        clarify_timeout coding_context coding_instructions disabled_toolsets environment_hint environment_probe
        gateway_auto_continue_freshness gateway_notify_interval gateway_timeout gateway_timeout_warning
        image_input_mode intent_ack_continuation local_stream_stale_timeout max_verify_nudges
        parallel_tool_call_guidance personalities reasoning_effort reasoning_overrides restart_drain_timeout
        service_tier system_prompt task_completion_guidance tool_use_enforcement verbose verify_guidance
        verify_on_stop
    """,
    "compression": """
        abort_on_summary_failure codex_app_server_auto codex_gpt55_autoraise codex_gpt55_autoraise_notice
        hygiene_hard_message_limit in_place protect_first_n target_ratio
    """,
    "context": "engine",
    "memory": "flush_min_turns",
    "sessions": "auto_prune min_interval_hours retention_days vacuum_after_prune write_json_snapshots",
    "skills": """
        creation_nudge_interval guard_agent_created inline_shell inline_shell_timeout platform_disabled write_approval
    """,
}

# For each key: what happens here instead, and the values that ask for nothing else. An empty value never does.
_LISTED: dict[str, tuple[Any, ...]] = {
    "agent.coding_context": ("no coding guidance is added to the prompt", "auto", "off"),
    "agent.coding_instructions": ("not added to the prompt; put them in AGENTS.md",),
    "agent.environment_hint": ("not added to the prompt; put it in SOUL.md",),
    "agent.image_input_mode": ("images always go to the model itself", "auto", "native"),
    "agent.intent_ack_continuation": ("a turn ends when the model stops calling tools", "auto", False),
    "agent.local_stream_stale_timeout": ("model.idle_timeout applies", 900),
    "agent.service_tier": ("not sent; set model.extra_body.service_tier",),
    "agent.tool_use_enforcement": ("no such guidance is added to the prompt", "auto", False),
    "agent.verify_on_stop": ("the model is not asked to verify its work", "auto", False),
    "approvals.mode": ("chat asks before each command and file change, unless it is given --allow", "smart", "manual"),
    "approvals.timeout": ("a question waits until it is answered", 60),
    "auxiliary.background_review.model": ("reviews use the session's own model",),
    "auxiliary.background_review.provider": ("reviews use the session's own provider", "auto", "main"),
    "auxiliary.compression.base_url": ("summaries use the session's own provider",),
    "auxiliary.compression.extra_body": ("summaries are sent with model.extra_body",),
    "auxiliary.compression.model": ("summaries use the session's own model",),
    "auxiliary.compression.provider": ("summaries use the session's own provider", "auto", "main"),
    "auxiliary.compression.reasoning_effort": ("summaries use the session's own effort",),
    "auxiliary.compression.timeout": ("compression.timeout applies", 120),
    "bedrock.guardrail.guardrail_identifier": ("no guardrail is applied",),
    "bedrock.region": ("set AWS_REGION in .env",),
    "checkpoints.enabled": ("files are not saved before a tool changes them", False),
    "command_allowlist": ("chat asks about these commands too",),
    "compression.in_place": ("a session keeps its ID when it is compressed", True),
    "compression.protect_first_n": ("the first messages are summarised like any others", 0, 3),
    "compression.target_ratio": ("compression.protect_last_n decides how much is kept", 0.2),
    "context.engine": ("the built-in compressor is used", "compressor"),
    "credential_pool_strategies": ("each provider has one key",),
    "display.personality": ("only its text in agent.system_prompt is used", "none", "default"),
    "file_read_max_chars": ("limits.tool_result_chars applies", 100_000),
    "honcho": ("Honcho is not used",),
    "hooks": ("Hermes's hook scripts are not run",),
    "max_concurrent_sessions": ("the number of sessions is not limited",),
    "mcp.auto_reload_on_config_change": ("changes to mcp_servers always apply from the next turn", True),
    "mcp_discovery_timeout": ("each server's connect_timeout applies", 1.5),
    "network.force_ipv4": ("IPv6 is used where it is available", False),
    "platform_hints": ("not added to the prompt",),
    "plugins.enabled": ("Hermes's plugins are not loaded",),
    "prefill_messages_file": ("no messages are put before a conversation",),
    "privacy.redact_pii": ("nothing is taken out of messages", False),
    "quick_commands": ("chat does not have these commands",),
    "secrets.bitwarden.enabled": ("keys come only from .env and the environment", False),
    "secrets.onepassword.enabled": ("keys come only from .env and the environment", False),
    "security.redact_secrets": ("secrets in a tool's output are not masked", False),
    "security.tirith_enabled": ("commands are not scanned", False),
    "security.website_blocklist.enabled": ("it does not apply to MCP servers or commands", False),
    "sessions.write_json_snapshots": ("use `stillframe sessions export`", False),
    "skills.inline_shell": ("commands in a skill's text are not run when it loads", False),
    "smart_model_routing.enabled": ("every turn goes to the same model", False),
    "terminal.cwd": ("commands run in the session's folder; give --cwd", ".", "auto"),
    "terminal.env_passthrough": ("variables that may hold secrets are never passed to commands",),
    "terminal.home_mode": ("commands get this process's HOME", "auto", "real"),
    "terminal.shell_init_files": ("a command's shell reads no such files",),
    "terminal.timeout": ("agent.tool_timeout applies", 180),
    "timezone": ("the date in the prompt is this machine's",),
    "tool_loop_guardrails.hard_stop_enabled": ("only agent.max_turns ends a loop of tool calls", False),
    "tool_output.max_bytes": ("limits.tool_result_chars applies", 50_000),
    "tool_output.max_line_length": ("limits.tool_result_chars applies", 2000),
    "tool_output.max_lines": ("limits.tool_result_chars applies", 2000),
    "tools.tool_search.enabled": ("all tools are always in the prompt", "auto", "off", False),
    "toolsets": ("platform_toolsets.cli and agent.disabled_toolsets choose the tools", ["hermes-cli"]),
}


def hermes_keys(section: str) -> list[str]:
    """List the keys that Hermes has in a section. `section` is empty for the top level."""
    return _KEYS.get(section, "").split()


def look_up(values: Mapping[str, Any], path: str) -> Any:
    """Follow a dotted path through nested mappings. The result is None if it leads nowhere."""
    found: Any = values
    for key in path.split("."):
        found = found.get(key) if isinstance(found, Mapping) else None
    return found


def words(value: object) -> list[str]:
    """Read a list of strings, for which one string may stand."""
    items = value if isinstance(value, list) else [] if value is None else [value]
    return [word for item in items if (word := str(item).strip())]


def not_obeyed(theirs: Mapping[str, Any]) -> Iterator[Notice]:
    for path, (instead, *harmless) in _LISTED.items():
        if look_up(theirs, path) not in (None, "", [], {}, *harmless):
            yield Notice(path, instead)
