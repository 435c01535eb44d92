"""Types that several layers share."""

from typing import Any

import numpy as np
import pandas as pd

TEXT_DTYPE: Any = (
    pd.api.types.pandas_dtype("string[pyarrow_numpy]")
    if pd.__version__.startswith("2.2.")
    else pd.StringDtype("pyarrow", np.nan)
)
"""The dtype of text columns: Arrow strings with NaN as the missing value ("str" in pandas 3)."""

Row = dict[str, Any]
"""One row of a stored table, by column name."""
