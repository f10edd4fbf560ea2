"""Every released name, argument, field, flag, setting and route is still there."""

from pathlib import Path

import pytest

from tests.released.surface import facts


@pytest.mark.parametrize("release", sorted(Path(__file__).parent.glob("*.txt")), ids=lambda path: path.stem)
def test_nothing_that_was_released_has_gone(release):
    assert sorted(set(release.read_text().splitlines()) - set(facts())) == []
