"""A booster that samples columns has another seed in each outer fold."""

import lightgbm
import numpy as np
import pytest
from sklearn.model_selection import KFold

from support import make_suite, make_table, run


@pytest.mark.parametrize(
    ("params", "pinned_seed", "expected_seeds"),
    [
        ({"colsample_bytree": 0.5}, None, [3, 1003]),
        ({"colsample_bytree": 0.5}, 7, [7, 7]),
        ({"subsample": 0.5, "subsample_freq": 1}, None, [3, 3]),
    ],
    ids=["columns", "pinned", "rows"],
)
def test_model_seed_of_each_fold(params, pinned_seed, expected_seeds):
    frame = make_table("regression").drop(columns="colour")
    frame.to_csv("data.csv", index=False)
    model = {"params": params | {"n_estimators": 5}, "seed": pinned_seed}
    results = run(make_suite(optimizers=["default"], seeds=[3], model={"lightgbm": model}))
    X, splits = frame.drop(columns="y"), KFold(2, shuffle=True, random_state=3).split(frame)
    for fold, (train, test) in enumerate(splits):
        booster = lightgbm.LGBMRegressor(random_state=expected_seeds[fold], verbose=-1, n_jobs=1)
        booster.set_params(**model["params"]).fit(X.iloc[train], frame.y[train])
        predictions = results.predictions.query("fold == @fold")["prediction"]
        np.testing.assert_allclose(predictions, booster.predict(X.iloc[test]), rtol=1e-6)
