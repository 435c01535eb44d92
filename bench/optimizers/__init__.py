"""Hyperparameter optimizers.

`base` defines the ask/tell protocol and explains how to add an optimizer. `search` runs an
optimizer under a budget, and `contract` tests one. The other modules are the built-in optimizers.
"""

import warnings

# In a notebook, importing Optuna warns about widgets for a progress bar that is never shown.
warnings.filterwarnings("ignore", "IProgress not found")
