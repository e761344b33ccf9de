"""The law with no gains: a Bayesian identifier, and a critic that solves for its weights."""
