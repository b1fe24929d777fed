"""Text as editors save it."""


def decode(data: bytes) -> str:
    """A file's text. Raises ValueError with the remedy."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8 text; save it as UTF-8") from None


def tidy(text: str) -> str:
    """Text that was pasted from a file, or sent as JSON, less a byte-order mark and Windows line ends."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n")
