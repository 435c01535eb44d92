"""Model adapters. `base` defines the protocol, and each library has a module that implements it."""
