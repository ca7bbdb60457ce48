"""The layers that only move values."""
