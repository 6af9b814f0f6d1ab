"""The protobuf messages that we read, with just the fields that we use."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from tpugraphs._base.errors import InputError

# Real programs nest under 10 deep, and protobuf's own parser stops at 100.
MAX_NESTING = 80
TOO_DEEP = f"tuples or brackets nest over {MAX_NESTING} deep, which is the limit"

# Each field is "name number type", with * before a repeated type. Text is read as bytes, so that a name in
# a strange encoding does not make a file unreadable.
_MESSAGES = {
    "TuningData": ["modules 1 *ModuleTuningData"],
    "ModuleTuningData": [
        "module 1 Module", "fingerprint 2 uint64", "runs 3 *Run", "config_index_to_node 4 *int64",
    ],
    "Run": [
        "op_config 1 OpConfig", "module_config 2 ModuleConfig", "error 3 bool", "profile 4 Profile",
        "is_default 5 bool",
    ],
    "Profile": ["runtime 4 int64"],
    "OpConfig": ["tile_sizes 1 TileSizes"],
    "TileSizes": ["kernel 1 *int64", "output 2 *int64", "input 3 *int64"],
    "ModuleConfig": ["layout 1 LayoutConfig"],
    "LayoutConfig": ["nodes 1 *NodeConfig"],
    "NodeConfig": ["tensors 1 *TensorConfig"],
    "TensorConfig": ["dims 1 *int64"],
    "Snapshot": ["hlo 1 Hlo"],
    "Hlo": ["module 1 Module"],
    "Module": [
        "name 1 bytes", "computations 3 *Computation", "entry_computation_id 6 int64", "stack 17 StackIndex",
        "aliases 8 Aliases", "donors 18 Donors", "schedule 7 Schedule",
    ],
    "Schedule": ["entries 1 *ScheduleEntry"],
    "ScheduleEntry": ["computation_id 1 int64", "sequence 2 Sequence"],
    "Sequence": ["instruction_ids 1 *int64"],
    "Aliases": ["entries 1 *Alias"],
    "Alias": ["parameter_number 2 int64"],
    "Donors": ["entries 1 *Donor"],
    "Donor": ["parameter_number 1 int64"],
    "StackIndex": ["files 1 *bytes", "functions 2 *bytes", "locations 3 *FileLocation", "frames 4 *StackFrame"],
    "FileLocation": ["file_id 1 int32", "function_id 2 int32", "line 3 int32"],
    "StackFrame": ["location_id 1 int32", "parent_id 2 int32"],
    "Computation": ["name 1 bytes", "instructions 2 *Instruction", "id 5 int64", "root_id 6 int64"],
    "Instruction": [
        "name 1 bytes", "opcode 2 bytes", "shape 3 Shape", "parameter_number 9 int64", "dimensions 14 *int64",
        "window 15 Window", "convolution 16 Convolution", "slice 17 *SliceDimension",
        "dynamic_slice_sizes 20 *int64", "padding 21 Padding", "dot 30 Dot", "id 35 int64",
        "operand_ids 36 *int64", "called_computation_ids 38 *int64", "feature_group_count 50 int64",
        "batch_group_count 58 int64", "is_stable 60 bool", "metadata 7 Metadata", "literal 8 Literal",
        "tuple_index 13 int64", "backend_config 43 bytes", "comparison_direction 63 bytes",
        "custom_call_target 28 bytes", "sharding 40 Sharding", "gather 33 Slices", "scatter 48 Slices",
        "precision 51 Precision", "aliasing 74 *OperandAlias", "k 81 int64",
        "replica_groups 49 *Group", "device_list 87 DeviceList", "iota_groups 92 IotaGroups",
        "mesh_groups 93 MeshGroups",
    ],
    "Slices": ["window 1 *int64", "dropped 2 *int64", "batch 5 *int64"],
    "Precision": ["operands 1 *int32", "algorithm 2 int32"],
    "OperandAlias": ["operand 2 int64"],
    "Group": ["devices 1 *int64"],
    "DeviceList": ["groups 1 *Group", "iota 2 IotaGroups"],
    "IotaGroups": ["size 2 int64"],
    "MeshGroups": ["mesh 1 Mesh", "axes 2 *AxisReference"],
    "Mesh": ["axes 1 *MeshAxis"],
    "MeshAxis": ["size 2 int64"],
    "AxisReference": ["index 1 int64", "part 2 MeshAxis"],
    "Sharding": ["type 1 int32"],
    "Metadata": [
        "op_name 2 bytes", "source_file 3 bytes", "source_line 4 int32", "frame_id 15 int32",
        "classes 1000 bytes", "turn 1001 int64",  # No file has these two: they are filled in as a module is read.
    ],
    "Literal": [
        "u8s 3 bytes", "s32s 4 *int32", "s64s 5 *int64", "u32s 6 *uint32", "u64s 7 *uint64", "f32s 8 *float",
        "f64s 9 *double", "s8s 15 bytes", "u16s 16 bytes", "s16s 17 bytes",
    ],
    "Shape": ["element_type 2 int32", "dimensions 3 *int64", "tuple_shapes 4 *Shape", "layout 5 Layout"],
    "Layout": ["minor_to_major 1 *int64", "tiles 6 *Tile", "memory_space 8 int64"],
    "Tile": ["dimensions 1 *int64"],
    "Window": ["dimensions 1 *WindowDimension"],
    "WindowDimension": [
        "size 1 int64", "stride 2 int64", "padding_low 3 int64", "padding_high 4 int64",
        "window_dilation 5 int64", "base_dilation 6 int64", "reversal 7 bool",
    ],
    "Convolution": [
        "kernel_input_feature 3 int64", "kernel_output_feature 4 int64", "kernel_spatial 6 *int64",
        "input_batch 7 int64", "input_feature 8 int64", "output_batch 9 int64", "output_feature 10 int64",
        "input_spatial 11 *int64",
    ],
    "SliceDimension": ["start 1 int64", "limit 2 int64", "stride 3 int64"],
    "Padding": ["dimensions 1 *PaddingDimension"],
    "PaddingDimension": ["low 1 int64", "high 2 int64"],
    "Dot": [
        "left_contracting 1 *int64", "right_contracting 2 *int64", "left_batch 3 *int64",
        "right_batch 4 *int64",
    ],
    # XProf's traces. A map is written as a list of entries.
    "XSpace": ["planes 1 *XPlane"],
    "XPlane": [
        "name 2 bytes", "lines 3 *XLine", "event_metadata 4 *XEventEntry", "stat_metadata 5 *XStatEntry",
        "stats 6 *XStat",
    ],
    "XLine": ["name 2 bytes", "timestamp_ns 3 int64", "events 4 *XEvent"],
    "XEvent": ["metadata_id 1 int64", "offset_ps 2 int64", "duration_ps 3 int64", "stats 4 *XStat"],
    "XStat": [
        "metadata_id 1 int64", "uint64_value 3 uint64", "int64_value 4 int64", "str_value 5 bytes",
        "bytes_value 6 bytes", "ref_value 7 uint64",
    ],
    "XEventEntry": ["key 1 int64", "value 2 XEventMetadata"],
    "XEventMetadata": ["name 2 bytes", "display_name 4 bytes", "stats 5 *XStat"],
    "XStatEntry": ["key 1 int64", "value 2 XStatMetadata"],
    "XStatMetadata": ["name 2 bytes"],
}  # fmt: skip


def _build_pool() -> descriptor_pool.DescriptorPool:
    field_proto = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="tpugraphs.proto", package="tpugraphs", syntax="proto2")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, number, kind in map(str.split, fields):
            label = field_proto.LABEL_REPEATED if kind.startswith("*") else field_proto.LABEL_OPTIONAL
            field = message.field.add(name=name, number=int(number), label=label)
            kind = kind.lstrip("*")
            if kind in _MESSAGES:
                field.type, field.type_name = field_proto.TYPE_MESSAGE, f".tpugraphs.{kind}"
            else:
                field.type = getattr(field_proto, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _build_pool()


@cache
def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"tpugraphs.{name}"))


def field(message: str, name: str) -> Any:
    return message_class(message).DESCRIPTOR.fields_by_name[name]


def parse(name: str, data: bytes) -> Any:
    try:
        return message_class(name).FromString(data)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise InputError(TOO_DEEP) from None
        raise InputError("the file is cut off, or is not a protobuf that tpugraphs reads") from None
