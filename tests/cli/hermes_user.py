"""Has Hermes Agent itself write a state.db in $HERMES_HOME. It runs in Hermes's environment, with no network."""

import json
import os
import socket
from pathlib import Path

from tests.support.provider import MockProvider, calls

assert [name for _, name in socket.if_nameindex()] == ["lo"]
provider = MockProvider()
config = provider.config(
    model={"provider": "custom", "context_length": 128_000},
    model_catalog={"enabled": False},
    agent={"environment_probe": False},
    security={"allow_lazy_installs": False, "tirith_enabled": False},
)
Path(os.environ["HERMES_HOME"], "config.yaml").write_text(json.dumps(config))

from hermes_state import SessionDB  # noqa: E402 (Hermes reads its home when it is imported)
from run_agent import AIAgent  # noqa: E402

database = SessionDB()


def talk(session_id, *messages):
    options = {"base_url": provider.url, "api_key": "key", "provider": "custom", "model": "mock", "quiet_mode": True}
    agent = AIAgent(**options, enabled_toolsets=["memory"], session_db=database, session_id=session_id)
    history = []
    for message in messages:
        history = agent.run_conversation(message, conversation_history=history, stream_callback=str)["messages"]
    return history


saving = calls(("memory", {"action": "add", "target": "user", "content": "Keeps bees"}))
saving.calls[0] = ("call_1", *saving.calls[0][1:])
provider.script(saving, "Noted your bees.", "Try oxalic acid.")
talk("bees", "I keep bees in 東京", "What about varroa?", "Never mind this")
database.set_session_title("bees", "Beekeeping")
database.rewind_to_message("bees", database.get_messages("bees")[-2]["id"])

provider.script("One", "Two", "Three")
history = talk("long", "First", "Second", "Third")
database.archive_and_compact("long", [{"role": "user", "content": "[CONTEXT COMPACTION] Counting."}, *history[-2:]])
database.close()
