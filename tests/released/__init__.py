"""What each release produced, and the synthetic inputs that it was given. `record` writes it."""

from pathlib import Path

RECORDS = Path(__file__).parent
FIRST, SECOND = "99a01e5", "624a475"
