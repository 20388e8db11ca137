"""Test agents without a real model, and providers against the contract."""

from .scripted import ScriptedModel, call, calls, plan, program

__all__ = ["ScriptedModel", "call", "calls", "plan", "program"]
