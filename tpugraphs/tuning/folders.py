"""Temporary re-exports."""

# isort: skip_file
from tpugraphs.tuning.output_folder import CONFIG  # noqa: F401  # MOVED
from tpugraphs.tuning.output_folder import HISTORY  # noqa: F401  # MOVED
from tpugraphs.tuning.output_folder import check_config_is_ours  # noqa: F401  # MOVED
from tpugraphs.tuning.output_folder import default_folder  # noqa: F401  # MOVED
from tpugraphs.tuning.output_folder import matches_labels as replays  # noqa: F401  # MOVED
from tpugraphs.tuning.output_folder import store_config as keep_config  # noqa: F401  # MOVED
