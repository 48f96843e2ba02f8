"""A config, the record and folder of a version, and the steps that fill that folder."""
