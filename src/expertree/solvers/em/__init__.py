"""EM for linear gates and experts: one run_em, a search over starts, growth, and online updates."""
