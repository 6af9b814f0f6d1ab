import itertools

import numpy as np
import pytest

from scripts.results.coverage import listed_options, module_of, offered_options
from tpugraphs._base.errors import InputError
from tpugraphs.data.hlo import schema
from tpugraphs.data.hlo.module import module_program
from tpugraphs.data.npz import read_npz, write_npz
from tpugraphs.graph.candidates import configurable_nodes, draw_candidates, reshape_options
from tpugraphs.graph.layouts import COMPILER_DEFAULT, NodeLayouts

NHWC = {
    "input_batch": 0, "input_feature": 3, "kernel_input_feature": 2, "kernel_output_feature": 3,
    "output_batch": 0, "output_feature": 3,
}  # fmt: skip


def op(opcode, shape, *operands, **fields):
    shape = {"element_type": 11, "dimensions": shape}
    return {"opcode": opcode.encode(), "shape": shape, "operand_ids": operands, **fields}


def program_of(*ops):
    instructions = [{"id": number, **fields} for number, fields in enumerate(ops)]
    computation = {"instructions": instructions, "root_id": len(ops) - 1}
    return module_program(schema.message_class("Module")(computations=[computation]))


def spelled(options):
    """Spell each option as output|input|kernel, with a dot for the compiler's default."""

    def spell(layout):
        return "." if layout is COMPILER_DEFAULT else "".join(map(str, layout.minor_to_major))

    return {"|".join(map(spell, option)) for option in options}


def combinations(*tensors):
    return {"|".join(parts) for parts in itertools.product(*tensors)} | {".|.|."}


NETWORK = program_of(
    op("parameter", (8, 5, 5, 16)),
    op("parameter", (3, 3, 16, 16)),
    op("convolution", (8, 5, 5, 16), 0, 1, convolution=NHWC),
    op("convolution", (8, 5, 5, 16), 2, 1, convolution=NHWC),
    op("reshape", (8, 400), 3),
    op("parameter", (400, 10)),
    op("dot", (8, 10), 4, 5),
)


def test_convolutions_reshapes_and_dots_get_the_options_that_the_dataset_has():
    options = configurable_nodes(NETWORK)
    assert list(options) == [2, 3, 4, 6]
    assert all(listed[0] == NodeLayouts() for listed in options.values())
    assert spelled(options[2]) == combinations(("30", "03"), ("30", "03"), ("32", "23"))
    assert spelled(options[4]) == {".|.|.", "10|3210|.", "01|0321|."}
    assert spelled(options[6]) == combinations(("10", "01"), ("10", "01"), ("10", "01")) | {"10|.|.", "01|.|."}


def test_a_dot_offers_its_last_two_dimensions_that_are_not_batch():
    heads = {"left_batch": [0, 2], "right_batch": [0, 2]}
    program = program_of(op("parameter", (2, 9, 4, 16)), op("dot", (2, 4, 9, 9), 0, 0, dot=heads))
    assert spelled(configurable_nodes(program)[1]) == combinations(("32", "23"), ("31", "13"), ("31", "13"))


def test_a_vector_operand_is_left_to_the_compiler():
    program = program_of(op("parameter", (4, 9)), op("parameter", (9,)), op("dot", (4,), 0, 1))
    assert spelled(configurable_nodes(program)[2]) == {".|.|.", ".|10|.", ".|01|."}


@pytest.mark.parametrize(
    ("output", "source", "count"),
    [
        ((6, 20), (2, 3, 4, 5), 2),
        ((2, 3, 4), (1, 2, 3, 4), 6),
        ((2, 6, 5, 7), (2, 2, 3, 5, 7, 1), 12),
        ((4, 6), (6, 4), 1),
        ((24,), (2, 3, 4), 1),
    ],
)
def test_a_reshapes_options_move_no_data(output, source, count):
    values = np.arange(np.prod(output))
    options = reshape_options(output, source)
    assert len(set(options)) == count
    for option in options:
        after = values.reshape(output).transpose(option.output.minor_to_major[::-1])
        before = values.reshape(source).transpose(option.input.minor_to_major[::-1])
        assert after.ravel().tolist() == before.ravel().tolist()


@pytest.mark.parametrize(
    "ops",
    [
        [op("parameter", (4, 4)), op("tanh", (4, 4), 0)],
        [op("parameter", (2,) * 7), op("reshape", (2, 64), 0)],
        [op("parameter", (0, 4)), op("reshape", (4, 0), 0)],
        [op("dot", (4, 4)), op("reshape", (4, 4)), op("convolution", (4, 4))],
        [op("parameter", (4,)), op("reshape", (1, 4), 0), op("broadcast", (1, 4), 1), op("reshape", (4,), 2)],
    ],
    ids=["elementwise", "rank 7", "empty", "no operands", "a broadcast as JAX writes it"],
)
def test_a_program_with_nothing_configurable_has_one_config(ops, tmp_path):
    graph = draw_candidates("fixed", program_of(*ops))
    assert (graph.num_configs, len(graph.config(0))) == (1, 0)
    write_npz(graph, tmp_path / "fixed.npz")
    assert read_npz(tmp_path / "fixed.npz").num_configs == 1


def test_nodes_with_the_same_op_and_shapes_are_tied():
    knobs = draw_candidates("network", NETWORK).knobs
    assert knobs.knob_of_node.tolist() == [0, 0, 1, 2]
    assert knobs.option_counts.tolist() == [9, 3, 11]


@pytest.mark.parametrize("count", [1, 2, 20, 60, 296, 297, 1000])
def test_candidates_are_distinct_and_start_with_the_default(count):
    graph = draw_candidates("network", NETWORK, count)
    assert graph.num_configs == len(graph.distinct()[0]) == min(count, 9 * 3 * 11)
    assert graph.default_config == 0
    assert set(graph.config(0).values()) == {NodeLayouts()}
    assert not graph.labelled


def test_candidates_hold_every_option_in_single_changes_and_mixtures():
    options = draw_candidates("network", NETWORK, 20).knobs.options
    assert [len(set(column)) for column in options.T] == [9, 3, 11]
    knobs_changed = (options > 0).sum(axis=1)
    assert (knobs_changed == 1).sum() >= 10
    assert (knobs_changed > 1).sum() >= 5


def test_the_seed_decides_the_candidates():
    first, again, other = (draw_candidates("network", NETWORK, 50, seed).encode() for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(("count", "seed"), [(0, 0), (10**9, 0), (5, -1)])
def test_a_bad_count_or_seed_is_refused(count, seed):
    with pytest.raises(InputError, match="must be"):
        draw_candidates("network", NETWORK, count, seed)


def test_the_offered_options_cover_nine_tenths_of_those_of_a_real_graph(real_data):
    offered = offered_options(module_of(real_data / "pb/module_tuning_data_layout.pb"))
    listed = listed_options(real_data / "npz/layout/xla/default/valid/unet_3d.4x4.bf16.npz")
    assert len({node for node, _ in offered} & {node for node, _ in listed}) == 62
    assert len(offered & listed) >= 0.9 * len(listed)
    assert len(offered) <= 2 * len(listed)
