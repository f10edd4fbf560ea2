"""Keys of Hermes Agent's config.yaml that mean nothing here. They are accepted without a warning."""

_IGNORED = {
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


def ignored_keys(section: str) -> list[str]:
    """`section` is empty for the top level."""
    return _IGNORED.get(section, "").split()
