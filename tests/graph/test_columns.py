from tpugraphs.graph.columns import NODE_COLUMNS


def test_each_node_column_has_a_distinct_name():
    assert len(set(NODE_COLUMNS)) == 140
    expected = {
        0: "is_root",
        13: "element_type_is_f32",
        21: "shape_0",
        28: "shape_product",
        30: "parameter_number",
        107: "feature_group_count",
        139: "layout_5",
    }
    assert {column: NODE_COLUMNS[column] for column in expected} == expected
