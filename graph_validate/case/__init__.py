"""From keys and files to ExampleParams, and back to a command."""
