"""Everything that predicts with an exported model. Each export contains a copy of this package.

Training uses the same parsers, encoders and fitted models, so there is one implementation.
"""
