"""Filling the ledger from the receipts of a store in format 1, which had none."""

from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from stillframe_actors.provider import prices
from stillframe_actors.values.receipts import Receipt
from stillframe_actors.values.snapshot import ModelSpec
from stillframe_actors.values.text import digest

from . import ledger_rows
from .engine import Sql
from .rows import KEY, decode_snapshot

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo


class LedgerUpgrade:
    """Takes the receipts of one session after another, each in the order in which they were made."""

    def __init__(self, sql: Sql) -> None:
        self._sql = sql
        self._models: dict[str, ModelSpec | None] = {}  # by snapshot
        self._prices: dict[ModelSpec, ModelInfo | None] = {}

    def add_session(self, row: int, receipts: list[Receipt]) -> None:
        if not receipts:
            return
        [(profile, session)] = self._sql("SELECT profile, id FROM sessions WHERE row_id = ?", (row,))
        rows, previous = [], 0
        for number, receipt in enumerate(receipts):
            # The same in any database that holds this session, so that copying between two adds nothing.
            row_id = int(digest(f"{session} {number} {receipt.at}")[:15], 16)
            priced = replace(receipt, lost_cost=self._lost_cost(profile, receipt, previous))
            rows.append(ledger_rows.row_of(profile, row_id, None, priced))
            if receipt.purpose == "turn" and not receipt.error:
                previous = receipt.usage.input_tokens or 0
        if ledger_rows.add(self._sql, rows):
            for (body,) in self._sql("SELECT body FROM names WHERE session = ?", (row,)):
                with suppress(msgspec.DecodeError, UnicodeDecodeError):  # format 1 knew only the folder's name
                    ledger_rows.add_names(self._sql, {profile: KEY.decode(body).profile})

    def _lost_cost(self, profile: str, receipt: Receipt, previous: int) -> float | None:
        if receipt.cost is None or receipt.miss_cause in (None, "first_request"):
            return None
        if (model := self._model(profile, receipt.snapshot)) is None:
            return None
        if model not in self._prices:
            self._prices[model] = prices.look_up(model)
        listed = self._prices[model]
        rates = listed and prices.rates(listed, model, receipt.usage, None, receipt.at)
        return rates.lost(receipt.usage, previous) if rates else None

    def _model(self, profile: str, snapshot: str) -> ModelSpec | None:
        if snapshot not in self._models:
            self._models[snapshot] = None
            for (body,) in self._sql(
                "SELECT body FROM snapshots WHERE profile = ? AND digest = ?", (profile, snapshot)
            ):
                with suppress(msgspec.DecodeError, UnicodeDecodeError):
                    self._models[snapshot] = decode_snapshot(snapshot, body).model
        return self._models[snapshot]
