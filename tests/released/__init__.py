"""What a release produced, and the synthetic inputs that it was given. `record` writes it."""

from pathlib import Path

RECORDS = Path(__file__).with_name("99a01e5")
