"""Readers and writers of tensors, Debug records and models."""
