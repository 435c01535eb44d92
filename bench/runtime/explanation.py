"""SHAP values of an exported model, by the columns of the training table."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bench.errors import UserError
from bench.runtime.members.base import Fitted, Rows
from bench.runtime.metadata import MemberMetadata, ModelMetadata
from bench.runtime.outputs import Array
from bench.runtime.predictor import Batch, Predictor

_DEFAULT_LINKS = {"binary": "logit", "multiclass": "softmax", "regression": "identity"}
_ALTERNATIVE = "export a single booster, or pass the model's prediction method to `shap.Explainer`"


class ShapValues(NamedTuple):
    """SHAP values, with the field names of `shap.Explanation`.

    Attributes:
        values: An array of rows × columns, and × classes in a multiclass task.
        base_values: The expected raw output for each row, and class in a multiclass task.
        data: Each cell as a number. A category is an index, and a date is days since 1970.
        display_data: Each cell as a number, a category or a date.
        feature_names: The name of each column.
        output_names: The labels of the last axis of `values` in a multiclass task, or else None.
    """

    values: Array
    base_values: Array
    data: Array
    display_data: Array
    feature_names: list[str]
    output_names: list[str] | None


def explain_batches(predictor: Predictor, batches: Iterable[Batch]) -> ShapValues:
    """Return the weighted mean of the members' SHAP values for `batches`."""
    metadata, members = predictor.metadata, predictor.metadata.members
    scales = {
        (getattr(fitted, "link", None) or _DEFAULT_LINKS[metadata.task], member.unit.log)
        for member, fitted in zip(members, predictor.fitted, strict=True)
    }
    if metadata.combine != "mean" or len(scales) > 1:
        raise UserError(
            f"{metadata.entry} has no SHAP values, because it is not a mean of models with one "
            f"link function and target scale; {_ALTERNATIVE}"
        )
    used_columns = [f.column for m in members for f in m.features] + [metadata.offset]
    given_columns = [] if metadata.has_recipe else metadata.given_columns
    columns = list(dict.fromkeys(filter(None, given_columns + used_columns)))
    weights, parts = [member.weight for member in members], []
    for batch in batches:
        arguments = zip(members, predictor.fitted, batch, strict=True)
        by_member = [_explain_member(metadata, *items, columns) for items in arguments]
        cells = _decode_cells(metadata, batch[0], columns)
        parts.append((np.average(by_member, axis=0, weights=weights), *cells))
    values, data, display_data = map(np.concatenate, zip(*parts, strict=True))
    if metadata.task != "multiclass":
        return ShapValues(values[:, :-1, 0], values[:, -1, 0], data, display_data, columns, None)
    order = np.argsort(predictor.label_values)
    values, labels = values[..., order], [metadata.classes[index] for index in order]
    return ShapValues(values[:, :-1], values[:, -1], data, display_data, columns, labels)


def _explain_member(
    metadata: ModelMetadata, member: MemberMetadata, fitted: Fitted, rows: Rows, columns: list[str]
) -> Array:
    """Return an array of rows × (`columns`, then the bias) × outputs, in the target's unit."""
    offset = rows.offset
    # With an offset, even one of zeros, XGBoost omits its intercept, as it did in training.
    contributions = fitted.compute_contributions(
        rows if offset is None else replace(rows, offset=np.zeros_like(offset))
    )
    if contributions is None:
        raise UserError(f"the member {member.booster!r} has no SHAP values; {_ALTERNATIVE}")
    by_feature = contributions.reshape(len(rows.X), -1, len(member.features) + 1).swapaxes(1, 2)
    values = np.zeros((len(rows.X), len(columns) + 1, by_feature.shape[2]))
    indices = pd.Index(columns).get_indexer(pd.Index([f.column for f in member.features]))
    np.add.at(values.swapaxes(0, 1), np.append(indices, -1), by_feature.swapaxes(0, 1))
    if offset is not None:
        values[:, columns.index(str(metadata.offset))] += offset[:, None]
    values *= member.unit.size
    values[:, -1] += member.unit.origin
    return values


def _decode_cells(metadata: ModelMetadata, rows: Rows, columns: list[str]) -> tuple[Array, Array]:
    """Return `data` and `display_data` for the first member's `rows`. Unused columns are NaN."""
    member, numbers, labels = metadata.members[0], dict[str | None, Array](), {}
    for feature, encoded in zip(member.features, rows.X.T, strict=True):
        if feature.date_part in (None, "days"):
            values = numbers[feature.column] = feature.unit.inverse_transform(encoded)
            if feature.levels is not None:
                labels[feature.column] = pd.Series(values).map(dict(enumerate(feature.levels)))
            elif feature.date_part:
                dates = pd.to_datetime(pd.Series(values * 86400).round(), unit="s")
                labels[feature.column] = dates.astype(str)
    if rows.offset is not None:
        numbers[metadata.offset] = rows.offset * member.unit.size
    data = pd.DataFrame(numbers).reindex(columns=columns)
    return data.to_numpy(float), pd.DataFrame(dict(data.items()) | labels).to_numpy(object)
