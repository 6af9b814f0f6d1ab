"""Several devices, and the memory of one."""

import numpy as np
import pytest

import tpugraphs as tg
from tests.profiler.timing.programs import bf16, entry, f32, graph_of, jax, seconds, totals

jnp = jax.numpy
lax = jax.lax
PASS = 4 * 1024**2
ADD = "add {\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT c = f32[] add(a, b)\n}\n"


def split(*axes):
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:4]), ("d",))
    return jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes))


@pytest.mark.parametrize(
    ("result", "instruction", "header", "sent"),
    [
        (4096, "all-gather(x), replica_groups={{0,1,2,3}}, dimensions={0}", "", 3),
        (256, "reduce-scatter(x), replica_groups={}, dimensions={0}, to_apply=add", "", 3 / 4),
        (1024, "all-reduce(x), replica_groups={{0,1},{2,3}}, to_apply=add", "", 1),
        (1024, "all-reduce(x), replica_groups=[2,4]<=[8], to_apply=add", "", 3 / 2),
        (1024, "all-reduce(x), replica_groups=mesh['a'=2,'b'=4] {'b'}, to_apply=add", "", 3 / 2),
        (1024, "all-reduce(x), replica_groups={}, to_apply=add", ", replica_count=4", 3 / 2),
        # Eight devices use two links.
        (1024, "all-reduce(x), replica_groups={{0,1,2,3,4,5,6,7}}, to_apply=add", "", 7 / 8),
        (1024, "all-reduce(x), replica_groups={{0},{1}}, to_apply=add", ", replica_count=2", 0),
        (1024, "all-to-all(x), replica_groups={{0,1,2,3}}, dimensions={0}", "", 3 / 4),
        (1024, "collective-permute(x), source_target_pairs={{0,1},{1,0}}", "", 1),
    ],
)
def test_an_explicit_collective_sends_its_share_over_ici(result, instruction, header, sent):
    lines = "x = f32[1024,1024] parameter(0)", f"ROOT y = f32[{result},1024] {instruction}"
    counts = totals("v5e", entry(*lines, header=header, before=ADD))
    assert (counts.ici_bytes, counts.unknown) == (sent * PASS, 0)


def test_a_collective_over_unstated_devices_is_unknown():
    lines = "x = f32[8] parameter(0)", "ROOT y = f32[8] all-reduce(x), replica_groups={}, to_apply=add"
    assert tg.profile(graph_of(entry(*lines, before=ADD))).unknown_costs == ["all-reduce"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("left", "right", "result", "opcodes", "sent"),
    [
        (("d",), (), ("d",), [], 0),
        ((None, "d"), ("d",), (), ["all-reduce"], 3 / 2),
        ((None, "d"), ("d",), ("d",), ["reduce-scatter"], 3 / 4),
        (("d",), ("d",), ("d",), ["all-gather"], 3 / 4),
    ],
)
def test_shardings_imply_collectives(left, right, result, opcodes, sent):
    def matmul(x, w):
        return lax.with_sharding_constraint(x @ w, split(*result))

    arguments = f32(1024, 1024, sharding=split(*left)), f32(1024, 1024, sharding=split(*right))
    assert [exchange.opcode for exchange in graph_of(matmul, *arguments).program.implied_collectives] == opcodes
    assert totals("v5e", matmul, *arguments).ici_bytes == sent * PASS


@pytest.mark.parametrize(
    ("function", "sent"),
    [(lambda x: x[::-1], 1), (lambda x: x[:, ::-1], 0), (lambda x: x[:1024], 1), (lambda x: x[:, :512], 0)],
)
def test_data_that_moves_along_a_sharded_dimension_crosses_ici(function, sent):
    assert totals("v5e", function, f32(4096, 1024, sharding=split("d"))).ici_bytes == sent * PASS


@pytest.mark.parametrize("function", [lambda x: x, lambda x: x + 1])
def test_a_gathered_result_is_held_whole(function):
    tensor = f32(4096, 1024, sharding=split("d"))
    assert tg.profile(jax.jit(function, out_shardings=split()), tensor).peak_bytes / PASS == pytest.approx(5, abs=0.01)


def test_an_inner_jits_result_is_gathered_in_every_iteration():
    def step(_, x):
        return lax.with_sharding_constraint(x @ jax.jit(jnp.tanh)(x), split("d"))

    counts = totals("v5e", lambda x: lax.fori_loop(0, 10, step, x), f32(1024, 1024, sharding=split("d")))
    assert counts.ici_bytes == 10 * 3 / 4 * PASS


def test_a_loop_gathers_each_layers_weights_and_holds_only_its_share_of_them():
    def layers(x, weights):
        return lax.scan(lambda x, w: (lax.with_sharding_constraint(x @ w, split("d")), None), x, weights)[0]

    arguments = f32(4096, 1024, sharding=split("d")), f32(40, 1024, 1024, sharding=split(None, "d"))
    assert totals("v5e", layers, *arguments).ici_bytes == 40 * 3 / 4 * PASS
    assert 11 * PASS < tg.profile(layers, *arguments).peak_bytes < 15 * PASS


@pytest.mark.parametrize(("is_chained", "hops"), [(False, 2), (True, 6)])
def test_all_reduces_share_their_wait_unless_one_needs_another(is_chained, hops):
    def summed(x):
        results = [x]
        for factor in (2, 3, 4):
            results.append(lax.psum(x + (results[-1] if is_chained else factor), "d"))
        return results[1:]

    rows = split("d")
    mapped = jax.shard_map(summed, mesh=rows.mesh, in_specs=rows.spec, out_specs=split().spec)
    assert totals("v5e", mapped, f32(32, 128, sharding=rows)).hops == pytest.approx(hops)


def test_the_edges_of_a_shard_map_are_no_kernels():
    def body(x, y):
        return 2 * x + y, x - y

    rows = split("d")
    mapped = jax.shard_map(body, mesh=rows.mesh, in_specs=rows.spec, out_specs=rows.spec)
    whole = bf16(4096, 1024, sharding=rows)
    share = bf16(1024, 1024)
    assert seconds("v5e", lambda x, y: mapped(x + 1, y), whole, whole) == pytest.approx(
        seconds("v5e", lambda x, y: body(x + 1, y), share, share)
    )


def test_a_replicated_sharding_on_one_device_changes_no_profile():
    text = """module @layer attributes {mhlo.num_partitions = 1 : i32} {
      func.func public @main(%x: tensor<100x200xf32> MARK) -> tensor<100x200xf32> {
        %y = stablehlo.negate %x : tensor<100x200xf32>
        return %y : tensor<100x200xf32>
      }
    }"""
    marked, unmarked = (graph_of(text.replace("MARK", mark)) for mark in ('{mhlo.sharding = "{replicated}"}', ""))
    assert tg.profile(marked).to_dict() == tg.profile(unmarked).to_dict()


@pytest.mark.parametrize(
    ("function", "side", "phrase"),
    [
        (lambda x: x + 1, 65_536, "arguments and results alone take 34.4 GB"),
        (lambda x: jax.nn.softmax(jnp.kron(x, x) @ jnp.kron(x, -x)).max(), 512, "As written it does not fit"),
        (lambda x: x + 1, 4096, "This is an estimate"),
    ],
)
def test_a_profile_says_when_a_program_does_not_fit_in_hbm(function, side, phrase):
    profile = tg.profile(function, f32(side, side), tpu="v5e")
    assert phrase in profile.notes[0]
    assert profile.fits == ("does not fit" not in profile.title) == (side == 4096)
