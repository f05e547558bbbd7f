"""What cells of text mean: numbers, truth values, gaps or words."""

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

MISSING = [
    *("", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", ".", "-", "--", "'--", "?"),
    *("[Not Available]", "[Not Applicable]", "[Not Evaluated]", "[Unknown]", "[Discrepancy]", "[Pending]"),
]
NUMBER = r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)"
_TRUTH = r"(?i)^(true|yes|false|no|[01]:[a-z].*)$"
_TRUE = r"(?i)^(true|yes|1:)"


def _flags(mask: pa.Array, shape: tuple[int, int]) -> np.ndarray:
    return mask.to_numpy(zero_copy_only=False).reshape(shape)


def _words(words: pd.Series) -> np.ndarray:
    """Words that differ only in letter case take the spelling that comes first."""
    return words.groupby(words.str.casefold()).transform("first").to_numpy(object, na_value=np.nan)


def interpret(columns: list[pa.Array], decimal: str, dtype: type) -> pd.DataFrame:
    """Each column as numbers if all its cells are numbers or truth values, and otherwise as words.

    cBioPortal's `1:DECEASED` and `0:LIVING` count as truth values.
    """
    shape = len(columns), len(columns[0])
    cells = compute.utf8_trim_whitespace(pa.concat_arrays(columns))
    folded = compute.replace_substring(
        compute.utf8_lower(compute.utf8_normalize(cells, "NFKC")), "\N{MINUS SIGN}", "-"
    )
    missing = _flags(compute.is_in(folded, pa.array([marker.lower() for marker in MISSING])), shape)
    if decimal:  # only then is it clear what separates thousands
        marks = f"[{'.' if decimal == ',' else ','} ']"
        grouped = compute.match_substring_regex(
            folded, rf"^[-+]?[1-9]\d{{0,2}}({marks}\d{{3}})+([{decimal}]\d*)?$"
        )
        folded = compute.if_else(grouped, compute.replace_substring_regex(folded, marks, ""), folded)
        folded = compute.replace_substring(folded, decimal, ".")
    plus, minus = (_flags(compute.equal(folded, sign), shape) for sign in "+-")
    missing &= ~(minus & plus.any(1, keepdims=True))  # beside "+", as in receptor status, "-" is a level
    is_number = compute.match_substring_regex(folded, f"^{NUMBER}$")
    numbers = compute.if_else(is_number, folded, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
    values, known = numbers.reshape(shape).astype(dtype), _flags(is_number, shape) | missing
    words = {}
    for position in np.flatnonzero(~known.all(1)):
        own = cells[position * shape[1] : (position + 1) * shape[1]]
        truths, true = (_flags(compute.match_substring_regex(own, rule), (1, -1))[0] for rule in (_TRUTH, _TRUE))
        if (truths | missing[position] | np.isin(values[position], (0, 1))).all():
            values[position, truths] = true[truths]
        else:
            words[position] = _words(pd.Series(own.to_numpy(zero_copy_only=False)).mask(missing[position]))
    frame = pd.DataFrame(values.T)
    if words:
        frame = pd.concat([frame.drop(columns=list(words)), pd.DataFrame(words)], axis=1).sort_index(axis=1)
    return frame
