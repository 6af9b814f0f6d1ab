from scripts.simulate import Builder
from tests.analytical.layout.programs import ROW_MAJOR, dot, graph_of, seconds
from tpugraphs.graph import columns
from tpugraphs.graph.layouts import NodeLayouts


def test_tensors_within_a_fusion_never_reach_hbm():
    def seconds_with_fused_ops(num_ops):
        builder = Builder()
        root = builder.add("parameter", (256, 256))
        for _ in range(num_ops):
            root = builder.add("sort", (256, 256), root)
        builder.rows[root][columns.IS_ROOT] = 1
        fusion = builder.add("fusion", (256, 256), builder.add("parameter", (256, 256)), root)
        node = dot(builder, fusion, 256, 256, 8)
        return seconds(graph_of(builder, {node: NodeLayouts(ROW_MAJOR)}))[0]

    assert seconds_with_fused_ops(1) == seconds_with_fused_ops(20)


def test_a_slice_reads_no_more_than_it_returns():
    def seconds_with_slice_of(rows):
        builder = Builder()
        sliced = builder.add("dynamic-slice", (128, 256), builder.add("parameter", (rows, 256)))
        node = dot(builder, sliced, 128, 256, 8)
        return seconds(graph_of(builder, {node: NodeLayouts(ROW_MAJOR)}))[0]

    assert seconds_with_slice_of(256) == seconds_with_slice_of(1 << 20)
