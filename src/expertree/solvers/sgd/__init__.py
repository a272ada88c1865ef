"""Training by backpropagation: one mini-batch loop, its stopping rules, and ensembles."""
