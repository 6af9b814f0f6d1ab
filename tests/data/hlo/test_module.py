import contextlib
import warnings

import numpy as np
import pytest
from google import protobuf

from tpugraphs._base.errors import InputError
from tpugraphs.data.hlo import schema
from tpugraphs.data.hlo.module import module_program, read_module
from tpugraphs.data.npz import read_npz

# XLA's numbers for element types.
F32 = 11
TUPLE = 13


def op(number, opcode, *operands, calls=(), shape=(2, 3), element_type=F32, **fields):
    return {
        "id": number,
        "name": f"{opcode}.{number}".encode(),
        "opcode": opcode.encode(),
        "shape": {"element_type": element_type, "dimensions": shape},
        "operand_ids": operands,
        "called_computation_ids": calls,
        **fields,
    }


def module(*computations, **fields):
    """Computations are numbered from 1. The last is the entry, and each one's last op is its root."""
    messages = [
        {"id": number, "instructions": ops, "root_id": ops[-1]["id"]} for number, ops in enumerate(computations, 1)
    ]
    fields = {"name": b"example", "entry_computation_id": len(messages), **fields}
    return schema.message_class("Module")(computations=messages, **fields).SerializeToString()


def listing(data):
    program = read_module(data)[1]
    return [(program.node(node).opcode, *origin.operands) for node, origin in enumerate(program.origins)]


SUBTRACT = [op(1, "parameter", parameter_number=1), op(2, "parameter"), op(3, "subtract", 2, 1)]
TWO_CALLS = module(
    SUBTRACT,
    [op(4, "parameter"), op(5, "tanh", 4), op(6, "call", 5, 4, calls=[1]), op(7, "call", 4, 6, calls=[1])],
)


def test_each_call_becomes_a_copy_with_its_own_arguments():
    assert listing(TWO_CALLS) == [("parameter",), ("tanh", 0), ("subtract", 1, 0), ("subtract", 0, 2)]
    name, program = read_module(TWO_CALLS)
    assert name == "example"
    assert [program.node(node).is_root for node in range(4)] == [False, False, False, True]
    assert program.edge_index.tolist() == [[1, 0], [2, 0], [2, 1], [3, 0], [3, 2]]


def test_the_tuple_that_carries_a_calls_results_is_dropped():
    pair = [op(1, "parameter"), op(2, "abs", 1), op(3, "tuple", 1, 2, element_type=TUPLE, shape=())]
    entry = [
        op(4, "parameter"),
        op(5, "call", 4, calls=[1], element_type=TUPLE, shape=()),
        op(6, "get-tuple-element", 5, tuple_index=1),
        op(7, "negate", 6),
    ]
    assert listing(module(pair, entry)) == [("parameter",), ("abs", 0), ("negate", 1)]


def test_each_inlined_reduction_gets_its_own_computation():
    reduce = [op(4, "parameter"), op(5, "reduce", 4, calls=[1])]
    data = module(SUBTRACT, reduce, [op(6, "parameter"), op(7, "call", 6, calls=[2]), op(8, "call", 7, calls=[2])])
    program = read_module(data)[1]
    assert [program.node(node).opcode for node in (2, 5, 7, 8)] == [
        "subtract",
        "subtract",
        "reduce",
        "reduce",
    ]
    assert program.producers(7).tolist() == [2, 6]
    assert program.producers(8).tolist() == [5, 7]


def test_the_wrapper_of_an_xla_dump_is_opened():
    wrapped = schema.message_class("Hlo")(module=schema.parse("Module", TWO_CALLS)).SerializeToString()
    # The wrapper's buffer assignment has the field number of a module's computations.
    buffers = b"\x1a\x02\x12\x00"
    assert read_module(wrapped + buffers)[1].fingerprint == read_module(TWO_CALLS)[1].fingerprint


def test_source_lines_come_from_the_instruction_or_from_the_table():
    stack = {"files": [b"new.py"], "locations": [{"file_id": 1, "line": 9}], "frames": [{"location_id": 1}]}
    ops = [
        op(1, "parameter", metadata={"source_file": b"old.py", "source_line": 4}),
        op(2, "abs", 1, metadata={"frame_id": 1}),
        op(3, "abs", 2, metadata={"frame_id": 7}),
    ]
    origins = read_module(module(ops, stack=stack))[1].origins
    assert [origin.source for origin in origins] == ["old.py:4", "new.py:9", ""]


def test_unknown_opcodes_and_types_give_one_warning():
    data = module([op(1, "parameter", element_type=20), op(2, "erf", 1), op(3, "erf", 2), op(4, "topk", 3)])
    with pytest.warns(UserWarning, match="'erf'.*'topk'.*element type f8e4m3fn") as caught:
        program = read_module(data)[1]
    assert len(caught) == 1
    assert (program.node(0).element_type, program.node(1).opcode) == ("invalid", "unknown")


def chain(levels, calls):
    """Each computation calls the one before, `calls` times."""
    computations = [[op(0, "parameter")]]
    for level in range(1, levels):
        first = 10 * level
        steps = [op(first + i + 1, "call", first + i, calls=[level]) for i in range(calls)]
        computations.append([op(first, "parameter"), *steps])
    return module(*computations)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not an HLO module"),
        (b"HloModule text", "not an HLO module"),
        (module([op(1, "parameter"), op(2, "call", 1, calls=[1])]), "call themselves"),
        (module([op(1, "abs", 2), op(2, "abs", 1)]), "id 2"),
        (module([op(1, "parameter"), op(2, "call", 1, calls=[5])]), "id 5"),
        (module(SUBTRACT, [op(4, "parameter"), op(5, "call", 4, calls=[1])]), "lacks argument 1"),
        (module([op(1, "parameter"), op(2, "call", 1)]), "one computation"),
        (module([op(1, "parameter", shape=(-4,))]), "negative size"),
        (module([op(1, "parameter", shape=(2**60,) * 30)]), "out of range"),
        (chain(60, calls=2), "once inlined"),
        (chain(2000, calls=1), "deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_module_is_refused_with_its_cause(data, cause):
    with pytest.raises(InputError, match=cause):
        read_module(data)


def test_a_truncated_module_is_never_read_as_a_smaller_program():
    for length in range(len(TWO_CALLS)):
        with pytest.raises(InputError):
            read_module(TWO_CALLS[:length])


@pytest.mark.slow
def test_changed_bytes_give_a_program_or_an_input_error():
    rng = np.random.default_rng(0)
    read = 0
    for _ in range(3000):
        damaged = np.frombuffer(TWO_CALLS, np.uint8).copy()
        damaged[rng.integers(len(damaged), size=2)] = rng.integers(rng.choice([8, 256]), size=2)
        with contextlib.suppress(InputError), warnings.catch_warnings(action="ignore"):
            assert np.isfinite(read_module(damaged.tobytes())[1].node_feat).all()
            read += 1
    assert 0 < read < 3000


def test_the_real_module_gives_the_real_npz(real_data):
    message = schema.parse("ModuleTuningData", (real_data / "pb/module_tuning_data_layout.pb").read_bytes())
    expected = read_npz(real_data / "npz/layout/xla/default/valid/unet_3d.4x4.bf16.npz").program
    assert module_program(message.module).fingerprint == expected.fingerprint
    assert read_module(message.module.SerializeToString())[1].fingerprint == expected.fingerprint


@pytest.mark.skipif(int(protobuf.__version__.split(".")[0]) < 7, reason="older protobuf does not give its reason")
def test_tuples_nested_past_the_limit_are_refused_with_the_limit():
    def field(number, content):
        size = len(content)
        length = b""
        while size >= 128:
            length += bytes([size & 127 | 128])
            size >>= 7
        return bytes([number << 3 | 2]) + length + bytes([size]) + content

    shape = b""
    for _ in range(30_000):
        shape = field(4, shape)
    with pytest.raises(InputError, match="nest over 80 deep"):
        read_module(field(3, field(2, field(2, b"parameter") + field(3, shape))))


def test_a_stated_trip_count_is_read():
    stated = b'{"known_trip_count":{"n":"12"}}'
    loop = [op(3, "parameter"), op(4, "while", 3, calls=[1, 2], backend_config=stated)]
    program = read_module(module([op(1, "parameter")], [op(2, "parameter")], loop))[1]
    assert program.trips == {3: 12}
    assert program.origins[3].called == (0, 1)
