"""Reinforcement learning: a tree of experts as a value function, and agents for Gymnasium."""

from expertree.rl.agents import QLambda, SarsaLambda, TDLambda
from expertree.rl.replay import ReplayQ
from expertree.rl.value import ValueFunction

__all__ = ["QLambda", "ReplayQ", "SarsaLambda", "TDLambda", "ValueFunction"]
