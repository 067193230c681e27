"""Encoders, which turn texts into a bandit's contexts. An encoder is any function from texts to an array."""

from kerashyper.text.cache import CachedEncoder
from kerashyper.text.gpt2 import GPT2

__all__ = ["GPT2", "CachedEncoder"]
