"""The limits that the tables and the models share. The models must import little."""

MAX_WINDOW = 1000
