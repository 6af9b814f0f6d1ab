from scripts.simulate import tile_graph
from tpugraphs.data.npz import write_npz


def test_inspect_shows_what_a_config_does_to_the_tensors_of_a_node(alexnet_file, cli, cli_json):
    printed = cli("inspect", alexnet_file, "--node", 125, "--config", 3).out
    assert "f32[32,4096]    {0,1}   [32, 4096]    [128, 4096]" in printed
    assert "compiler default" in cli("inspect", alexnet_file, "--node", 125, "--config", 0).out

    unet = alexnet_file.with_name("unet3d.npz")
    config = cli_json("inspect", unet, "--node", 2304)["choices"][1]["first_config"]
    assert "{0} on a rank-1 tensor is no choice" in cli("inspect", unet, "--node", 2304, "--config", config).out


def test_inspect_names_the_tensors_of_a_tile_config(tmp_path, cli):
    write_npz(tile_graph(), tmp_path / "tile.npz")
    assert "the convolution's filter" in cli("inspect", tmp_path / "tile.npz", "--config", 1).out


def test_inspect_all_also_shows_the_tensors_that_keep_their_default_layouts(alexnet_file, cli):
    assert "f32[32,4096]" not in cli("inspect", alexnet_file, "--config", 0).out
    assert "f32[32,4096]" in cli("inspect", alexnet_file, "--config", 0, "--all").out
