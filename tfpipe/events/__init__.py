"""Collision events: from an analyst's files to a checked, deployable classifier."""
