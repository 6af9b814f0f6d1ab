"""What a file is, where it is something that holds no graph for us."""

import re
import zlib
from contextlib import suppress

import filetype

# What users of this package have beside their graphs, by how it starts.
_NEIGHBOURS = {
    rb"version https://git-lfs": "a Git LFS pointer: fetch the file itself with `git lfs pull`",
    rb"\x93NUMPY": "one NumPy array (.npy), not an npz archive",
    rb"\x80[\x02-\x05][\x95c}\](]": "a pickle, which is never opened",
    rb"PAR1": "a Parquet table",
    rb'.{3}\0{5}\{"': "a safetensors file of weights; a run's folder goes to --model",
    rb'\s*\{\s*"format": "tpugraphs config"': "a saved config, which `load_config` reads",
    rb'(\xef\xbb\xbf)?\s*\{\s*"format": "tpugraphs chip"': "a saved chip, which goes to `tpu` or --tpu",
    rb'\{"format": "tpugraphs tuning history"': "a tuning history",
    rb'(\xef\xbb\xbf)?"?ID"?,"?TopConfigs': "a submission, which `tpugraphs score` reads",
    rb"\{ lambda |let \w+ = \{ lambda ": "a jaxpr: save jax.jit(f).lower(...).as_text(), or use `from_jax`",
    rb"\s*(digraph |<(?i:!DOCTYPE html|html))": "a drawing or a page; of XLA's, use before_optimizations.txt",
    rb"[^\0]*?^IR \{": "PyTorch/XLA's own IR: dump it again with XLA_SAVE_TENSORS_FMT=hlo",
}
HEAD_BYTES = 1 << 14
# The first plane's size, its id if it has one, and its name.
_XPLANE = re.compile(rb"\n[\x80-\xff]*[^\x80-\xff](\x08[\x80-\xff]*[^\x80-\xff])?\x12.(/device:|/host:|Task Env)", re.S)
_JSON_TRACE = re.compile(rb'\s*\{\s*"(displayTimeUnit|traceEvents)"')


def is_xplane(name: str, head: bytes) -> bool:
    """Whether a file of this name, which starts with these bytes, is a trace of XProf's."""
    return name.lower().endswith(".xplane.pb") or bool(_XPLANE.match(head))


def is_json_trace(name: str, head: bytes) -> bool:
    """Whether it is the copy for trace viewers that XProf writes beside one."""
    with suppress(zlib.error):
        head = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS).decompress(head, HEAD_BYTES)
    return name.lower().endswith(("trace.json", "trace.json.gz")) or bool(_JSON_TRACE.match(head))


def other_kind(head: bytes) -> str | None:
    """What a file that starts with these bytes is, in words. An npz is a zip file, so that is no other kind.

    >>> other_kind(b"%PDF-1.7"), other_kind(b"HloModule m")
    ('a file of type pdf, which holds no graph', None)
    """
    extension = filetype.guess_extension(head)
    if extension in ("tar", "gz", "bz2", "xz", "zst", "7z"):
        return "a compressed file or a tar: unpack it first"
    if extension not in (None, "zip"):
        return f"a file of type {extension}, which holds no graph"
    return next((kind for start, kind in _NEIGHBOURS.items() if re.match(start, head, re.S | re.M)), None)
