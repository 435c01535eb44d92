"""Negated class labels in several languages."""

import pandas as pd
import pytest

import bench


@pytest.mark.parametrize(
    ("event", "negation"),
    [
        ("ill", "not"),
        ("流失", "未流失"),
        ("ушёл", "не ушёл"),
        ("pago", "não pago"),
        ("krank", "nicht krank"),
        ("解約", "解約なし"),
        ("paid", "did not pay"),
    ],
)
def test_negated_label_is_not_positive_class_even_if_rarer(event, negation):
    frame = pd.DataFrame({"x": [0.5, 1.5] * 10, "y": [event] * 14 + [negation] * 6})
    assert bench.inspect(frame, target="y")["positive"] == event
