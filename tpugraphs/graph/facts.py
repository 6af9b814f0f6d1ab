"""Facts together with the tables that show them."""

from dataclasses import dataclass
from typing import Any

from tpugraphs._base.display import Displayed, Table


@dataclass(frozen=True, repr=False)
class Description(Displayed):
    facts: dict[str, Any]
    tables: list[Table]

    def _tables(self) -> list[Table]:
        return self.tables


def listing(title: str, facts: dict[str, Any]) -> Table:
    def shown(value: Any) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{key.replace('_', ' ')} {part}" for key, part in value.items())
        return f"{value:,}" if type(value) is int else str(value)

    rows = [(key.replace("_", " "), shown(value)) for key, value in facts.items() if value is not None]
    return Table(title, rows=rows)
