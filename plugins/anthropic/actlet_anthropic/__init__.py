"""Anthropic models for actlet."""
