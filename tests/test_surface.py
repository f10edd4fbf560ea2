"""Whatever is listed here is kept for good. Add to it with care, and never take from it."""

import importlib
import inspect

import pytest

import stillframe

EXPORTS = {
    "stillframe": """Runtime Session Memory Reply Usage Receipt Drift Message ToolCall Image SessionInfo ToolContext
        Agent ExternalTool PendingCall BudgetError UsageRow
        StillframeError ClosedError CompressionError ConfigError ContextOverflowError MemoryWriteError OverloadedError
        ProviderError SessionNotFoundError SourceError StoreError SupersededError ToolError TurnConflictError
        UsageError File OutputError""",
    "stillframe.events": """Event MemorySaved Notice ReasoningDelta Rebuilt RequestFinished TextDelta ToolFinished
        Reset ToolStarted TurnFinished""",
    "stillframe.hooks": """after_review approve_tool before_compression memory_provider pre_llm_call Approval
        after_request RequestEnd CompressionStart Defer Hook Inject MemoryQuery ReviewEnd ToolRequest TurnStart""",
    "stillframe.server": "create_app",
    "stillframe.simulator": "Answer Call Question Simulator SimulatorOptions serve",
    "stillframe.testing": "ManualClock ModelRequest ScriptedModel assert_cacheable call",
}

METHODS = {
    "Runtime": {
        "__init__": "home * config tools builtin_tools agents hooks model clock",
        "session": "id * profile cwd instructions agent create history",
        "sessions": "* profile limit after",
        "usage": "* since until profiles by",
        "memory": "profile",
        "configure": "profile config",
        "save_config": "profile config",
        "profiles": "",
        "export": "path * profile",
        "forget": "text * profile dry_run",
        "delete_profile": "profile",
    },
    "Session": {
        "send": "text * images files output deps turn_id",
        "stream": "text * images files output deps turn_id",
        "steer": "text * images files deps",
        "watch": "turn_id * after",
        "resolve": "call_id * allow reason result deps",
        "fork": "id * drop_turns",
        "rewind": "turns",
        **dict.fromkeys(["history", "receipts"], "* offset limit"),
        **dict.fromkeys(["cancel", "pending", "drift", "compress", "refresh", "delete"], ""),
    },
    "Memory": {
        "entries": "target",
        "add": "target content",
        "replace": "target old_text content",
        "remove": "target old_text",
        "history": "target",
        "revert": "target version",
    },
}


@pytest.mark.parametrize("name", EXPORTS)
def test_a_module_exports_exactly_these_names(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == sorted(EXPORTS[name].split())
    assert all(hasattr(module, export) for export in module.__all__)


@pytest.mark.parametrize("name", METHODS)
def test_a_class_has_exactly_these_methods_and_arguments(name):
    def arguments(method):
        given = list(inspect.signature(method).parameters.values())[1:]
        named = [p.name for p in given if p.kind is p.KEYWORD_ONLY]
        return " ".join([p.name for p in given if p.name not in named] + ["*"] * bool(named) + named)

    methods = inspect.getmembers(getattr(stillframe, name), inspect.isfunction)
    public = {key: arguments(method) for key, method in methods if key in METHODS[name] or not key.startswith("_")}
    assert public == METHODS[name]


def test_every_error_derives_from_one_base():
    errors = [getattr(stillframe, name) for name in stillframe.__all__ if name.endswith("Error")]
    assert errors and all(issubclass(error, stillframe.StillframeError) for error in errors)


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="Runtimes"):
        stillframe.Runtimes  # noqa: B018
