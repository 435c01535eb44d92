"""The path under which pickles of format-2 models refer to `Predictor`."""

from bench.runtime.predictor import Predictor as Predictor
