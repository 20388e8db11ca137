"""Prometheus and OpenTelemetry observers for actlet."""
