"""Our declarations of XLA's interface, against the header of the JAX that is installed."""

import subprocess
from pathlib import Path

import jax

CSRC = Path(__file__).resolve().parents[2] / "csrc"

# Our structure and XLA's, and then our name and theirs for each member.
LAYOUTS = {
    "Version Api_Version": "major major_version minor minor_version",
    "Metadata Metadata": "version api_version traits traits",
    "Extension Metadata_Extension": "kind extension_base.type metadata metadata",
    "Buffer Buffer": "type dtype data data rank rank shape dims",
    "Buffers Args": "count size each args",
    "Buffers Rets": "count size each rets",
    "Text ByteSpan": "data ptr size len",
    "Scalar Scalar": "value value",
    "Attributes Attrs": "count size names names each attrs",
    "MakeError Error_Create_Args": "message message code errc",
    "DestroyError Error_Destroy_Args": "error error",
    "GetStream Stream_Get_Args": "execution ctx stream stream",
    "GetDevice DeviceOrdinal_Get_Args": "execution ctx index device_ordinal",
    "Allocate DeviceMemory_Allocate_Args": "execution ctx bytes size alignment alignment data data",
    "Free DeviceMemory_Free_Args": "execution ctx bytes size data data",
    "Api Api": """version api_version make_error XLA_FFI_Error_Create
        destroy_error XLA_FFI_Error_Destroy
        get_stream XLA_FFI_Stream_Get allocate XLA_FFI_DeviceMemory_Allocate
        free XLA_FFI_DeviceMemory_Free get_device XLA_FFI_DeviceOrdinal_Get""",
    "Frame CallFrame": "api api execution ctx operands args results rets attributes attrs",
}
CONSTANTS = {
    "DataType": "pred s8 s16 s32 s64 u8 u32 u64 f16 f32 f64 bf16",
    "Error_Code": "invalid_argument resource_exhausted unimplemented internal",
}


def test_members_and_constants_are_where_xla_has_them():
    claims = ["XLA_FFI_API_MAJOR == 0", "Extension::of_metadata == XLA_FFI_Extension_Metadata"]
    for pair, members in LAYOUTS.items():
        (ours, theirs), names = pair.split(), members.split()
        claims += [
            f"offsetof({ours}, {our}) == offsetof(XLA_FFI_{theirs}, {their})"
            for our, their in zip(names[::2], names[1::2], strict=True)
        ]
    for kind, names in CONSTANTS.items():
        claims += [f"+{name} == +XLA_FFI_{kind}_{name.upper()}" for name in names.split()]
    source = [
        '#include "bindings/xla_abi.h"',
        '#include "xla/ffi/api/c_api.h"',
        "using namespace unspool::bindings::xla;",
        *(f"static_assert({claim});" for claim in claims),
    ]
    command = [
        "c++",
        "-xc++",
        "-std=c++17",
        "-fsyntax-only",
        "-I",
        CSRC,
        "-I",
        jax.ffi.include_dir(),
        "-",
    ]
    done = subprocess.run(command, input="\n".join(source), text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
