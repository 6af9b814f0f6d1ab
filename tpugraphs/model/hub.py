"""Downloading a run from the Hugging Face Hub, through the optional package `huggingface_hub`."""

import glob
import re
from pathlib import Path

from tpugraphs._base.errors import InputError, describe_error
from tpugraphs.model.competition_folder import COMPETITION_PLAN, MODELS
from tpugraphs.model.run_folder import MANIFEST, METRICS, PLAN, WEIGHTS_GLOB

HUB_PREFIX = "hf://"
_ADDRESS = re.compile(r"hf://(?P<repository>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?(?P<folder>(?:/[^/]+)*)/?")
_RUN_FILES = (MANIFEST, WEIGHTS_GLOB, METRICS, PLAN)


def download_run(address: str) -> Path:
    """Fetch a run's files, and none of the repository's others, into `huggingface_hub`'s cache.

    That library reads the token, `HF_ENDPOINT` and `HF_HUB_OFFLINE`, and uses the cache when the Hub is out of reach.

    Args:
        address: hf://OWNER/NAME, which may go on with @REVISION and with /FOLDER. It names a run, or the output folder
            of `compete`.

    Returns:
        The folder in the cache.

    Raises:
        InputError: The address is malformed, `huggingface_hub` is not installed, the download fails, or there is no
            run.
    """
    match = _ADDRESS.fullmatch(address)
    if not match or {".", ".."} & set(match["folder"].split("/")):
        raise InputError(f"{address}: a model on the Hub is named hf://OWNER/NAME, or hf://OWNER/NAME@REVISION/FOLDER")
    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        raise InputError(f"{address}: a model on the Hub needs `pip install huggingface-hub`") from None

    subfolder = match["folder"].lstrip("/")
    names = [*_RUN_FILES, COMPETITION_PLAN, *(f"{MODELS}/*/{name}" for name in _RUN_FILES)]
    patterns = [f"{glob.escape(subfolder)}/{name}" for name in names] if subfolder else names
    try:
        snapshot = snapshot_download(match["repository"], revision=match["revision"], allow_patterns=patterns)
    except Exception as error:  # Its errors have no common class but this, and differ between its versions.
        hint = "check its name, and for a private one your token"
        raise InputError(f"{address}: it cannot be downloaded ({describe_error(error)}); {hint}") from None
    folder = Path(snapshot, subfolder)
    if not any((folder / name).exists() for name in (MANIFEST, COMPETITION_PLAN)):
        raise InputError(f"{address}: this is not a run of tpugraphs: it has no {MANIFEST}")
    return folder
