"""Terminal, JSON, JUnit and HTML: views of one result type."""
