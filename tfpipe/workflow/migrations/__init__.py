"""All that tfpipe knows of the folders that earlier releases wrote.

The two releases that called themselves 0.1.0 kept no whole record. `records` makes today's record
of what they did keep, and `names` finds their preprocessed files, checkpoints and results, which
they named by fingerprints of their own. `releases` holds the facts about each.
"""

from tfpipe.workflow.migrations.names import checkpoint_key, is_valid_stamp, prepared_names
from tfpipe.workflow.migrations.records import begun_record, fold_record, planned_record

__all__ = [
    "begun_record",
    "checkpoint_key",
    "fold_record",
    "is_valid_stamp",
    "planned_record",
    "prepared_names",
]
