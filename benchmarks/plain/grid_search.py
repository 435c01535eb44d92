"""GridSearchCV on table.parquet. Usage: grid_search.py BOOSTER GRID_AS_JSON OUT.json [cuda]"""

import json
import sys
from pathlib import Path

import pandas as pd
from sklearn.model_selection import GridSearchCV, StratifiedKFold

booster, grid_json, output_path, *device = sys.argv[1:]
if booster == "xgboost":
    from xgboost import XGBClassifier

    model = XGBClassifier(n_jobs=1, random_state=0)
elif booster == "lightgbm":
    from lightgbm import LGBMClassifier

    model = LGBMClassifier(n_jobs=1, random_state=0, verbose=-1)
else:
    from catboost import CatBoostClassifier

    model = CatBoostClassifier(
        thread_count=1, random_seed=0, verbose=False, allow_writing_files=False
    )

if device:  # One fit at a time, which prepares its data on every core.
    model.set_params(
        **{
            "xgboost": {"device": "cuda", "n_jobs": -1},
            "catboost": {"task_type": "GPU", "thread_count": -1},
        }[booster]
    )

X = pd.read_parquet("table.parquet")
y = X.pop("y")
folds = StratifiedKFold(3, shuffle=True, random_state=0)
search = GridSearchCV(
    model,
    json.loads(grid_json),
    scoring="roc_auc",
    cv=folds,
    n_jobs=1 if device else -1,
    refit=False,
)
Path(output_path).write_text(json.dumps(list(search.fit(X, y).cv_results_["mean_test_score"])))
