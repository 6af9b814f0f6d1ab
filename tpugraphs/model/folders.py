"""Temporary re-exports."""

# isort: skip_file
from tpugraphs.model.run_folder import CHECKPOINTS  # noqa: F401  # MOVED
from tpugraphs.model.run_folder import MANIFEST  # noqa: F401  # MOVED
from tpugraphs.model.run_folder import METRICS  # noqa: F401  # MOVED
from tpugraphs.model.run_folder import PLAN  # noqa: F401  # MOVED
from tpugraphs.model.run_folder import check_free  # noqa: F401  # MOVED
from tpugraphs.model.run_folder import check_room_for_training  # noqa: F401  # MOVED
from tpugraphs.model.run_folder import has_run  # noqa: F401  # MOVED
from tpugraphs.model.run_folder import holds_no_weights  # noqa: F401  # MOVED
from tpugraphs.model.run_folder import is_main_process as writes_files  # noqa: F401  # MOVED
from tpugraphs.model.run_folder import is_unfinished  # noqa: F401  # MOVED
from tpugraphs.model.run_folder import locked as held  # noqa: F401  # MOVED
from tpugraphs.model.run_folder import mark_unfinished  # noqa: F401  # MOVED
from tpugraphs.model.run_folder import remove_checkpoints  # noqa: F401  # MOVED
from tpugraphs.model.run_folder import remove_run  # noqa: F401  # MOVED
from tpugraphs.model.run_folder import remove_training_state as forget_training  # noqa: F401  # MOVED
from tpugraphs.model.run_folder import stored_plan  # noqa: F401  # MOVED
from tpugraphs.model.run_folder import weights_files  # noqa: F401  # MOVED
