"""Results as JSON."""

import json
from typing import Any

import numpy as np
import pandas as pd

from bayes_links.report.sections import list_versions


def format_json(results: dict[str, Any]) -> str:
    """JSON has no NaN or infinity: the first is null, and the second the text "inf"."""

    def to_json_value(value: Any) -> Any:
        if isinstance(value, pd.DataFrame):
            return [
                {name: to_json_value(x) for name, x in row.items()}
                for row in value.to_dict("records")
            ]
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, float) and not np.isfinite(value):
            return None if np.isnan(value) else str(value)
        return value

    found = {name: to_json_value(value) for name, value in results.items()}
    return json.dumps(found | {"versions": list_versions()}, indent=1, allow_nan=False)
