"""Text that comes from users."""


def printable(text: str, keep: str = "") -> str:
    """Spell out control characters, so that a user's text cannot steer a terminal or break an XML file."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else c.encode("unicode_escape").decode() for c in text)
