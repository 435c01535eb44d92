"""One LightGBM fit on a holdout of a Parquet table. Usage: one_fit.py TABLE"""

import sys

import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

X = pd.read_parquet(sys.argv[1])
y = X.pop("y")
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, stratify=y, random_state=0)
model = LGBMClassifier(n_estimators=50, n_jobs=1, verbose=-1).fit(X_train, y_train)
print(roc_auc_score(y_test, model.predict_proba(X_test)[:, 1]))
