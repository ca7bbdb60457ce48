"""Find which of a model's tensors a runtime's files hold."""
