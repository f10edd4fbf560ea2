"""What the lab found. `stillframe lab --json` prints a `Report` as it is."""

from msgspec import Raw, Struct

from stillframe_actors.values.receipts import Receipt


class Step(Struct, frozen=True):
    name: str
    observed: dict[str, str]
    checks: dict[str, bool]  # each claim, and whether it held
    scripted_tool_call: bool
    request: Raw  # the body, as it was sent
    receipt: Receipt

    @property
    def broken(self) -> list[str]:
        return [claim for claim, held in self.checks.items() if not held]


class Experiment(Struct, frozen=True):
    name: str
    claim: str
    steps: list[Step]


class Report(Struct, frozen=True):
    provider: str
    model: str
    api_mode: str
    simulated: bool
    passed: bool
    experiments: list[Experiment]
