"""Other projects' recordings and traces, which lie beside the checkout. Tests that need them skip without them."""

from pathlib import Path

import pytest

DATA = Path(__file__).parents[3] / "shared/data"
STREAMS = DATA / "streams"
MOONCAKE = DATA / "traces/mooncake_conversation.jsonl"
WEKA = DATA / "traces/weka"


def needs(path):
    reason = f"needs outside data in ../shared/data/{path.relative_to(DATA)}; docs/testing.md says where to get it"
    return pytest.mark.skipif(not path.exists(), reason=reason)
